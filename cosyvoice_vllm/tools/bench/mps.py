"""A private CUDA MPS daemon, under which the LM's process and the flow's overlap on the GPU."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from cosyvoice_vllm.core.errors import ConfigurationError

_PROGRAM = "nvidia-cuda-mps-control"
_TIMEOUT_SECONDS = 60
_LOG_CHARACTERS = 1000


class MpsDaemon:
    """Runs a daemon that only processes with `client_environment` find. No GPU setting changes."""

    def __enter__(self) -> Self:
        if shutil.which(_PROGRAM) is None:
            raise ConfigurationError(f"CUDA MPS needs {_PROGRAM}, which is not on the PATH.")
        with ExitStack() as stack:
            # Not under TMPDIR, which may be too long for the daemon's sockets.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mps-", dir="/tmp"))
            self._folder = Path(folder)
            paths = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
            self._environment = {**os.environ, **paths}
            self._control("-d")
            stack.callback(self._control, command="quit")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @property
    def client_environment(self) -> dict[str, str]:
        """The server's variables, without the choice of GPUs, which the daemon numbers anew."""
        return {k: v for k, v in self._environment.items() if k != "CUDA_VISIBLE_DEVICES"}

    def check_in_use(self) -> None:
        """Raise unless the daemon has a client. CUDA silently goes on without it."""
        servers = self._process_ids("get_server_list")
        if not any(self._process_ids(f"get_client_list {server}") for server in servers):
            logs = "".join(path.read_text(errors="replace") for path in self._folder.glob("*.log"))
            raise ConfigurationError(
                f"The server does not run under CUDA MPS. {logs[-_LOG_CHARACTERS:]}".strip()
            )

    def _process_ids(self, command: str) -> list[str]:
        return [line for line in self._control(command=command).splitlines() if line.isdecimal()]

    def _control(self, *flags: str, command: str = "") -> str:
        name = " ".join([_PROGRAM, *flags, command]).strip()
        # A file, since the daemon would keep a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                status = subprocess.run(
                    [_PROGRAM, *flags],
                    input=f"{command}\n",
                    text=True,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=self._environment,
                    timeout=_TIMEOUT_SECONDS,
                ).returncode
            except subprocess.TimeoutExpired as error:
                raise ConfigurationError(f"{name} gave no answer in {error.timeout} s.") from error
            output.seek(0)
            text = output.read()
        if status:
            raise ConfigurationError(f"{name} failed: {text.strip()}")
        return text
