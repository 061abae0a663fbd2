"""Runs cosyvoice-serve as a child process on free loopback ports."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from cosyvoice_vllm.core.errors import EngineError

_STOP_SECONDS = 60
_SERVE = (sys.executable, "-m", "cosyvoice_vllm.cli.serve")


@dataclass(frozen=True)
class RunningServer:
    address: str
    process: subprocess.Popen[str]
    http_address: str | None  # HOST:PORT, unless the flags switch HTTP off


@contextmanager
def launch_server(
    flags: Sequence[str], log: IO[str] | None = None, environment: Mapping[str, str] = os.environ
) -> Iterator[RunningServer]:
    """Start a server, and wait until it is ready. It logs to `log`, or to standard error."""
    ports = ["--port", "0", "--http-port", "0"]
    command = [*_SERVE, *ports, *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=log, text=True, env=_without_settings(environment)
    ) as process:
        try:
            yield _when_ready(process)
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def verify_server(flags: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run `cosyvoice-serve --verify`, and capture its report. Its log goes to standard error."""
    environment = _without_settings(os.environ)
    command = [*_SERVE, "--verify", *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=False)


def _without_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables of an operator's own server, such as its address and keys."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith("COSYVOICE_") or name == "COSYVOICE_CACHE_DIR"
    }


def _when_ready(process: subprocess.Popen[str]) -> RunningServer:
    assert process.stdout is not None
    for line in process.stdout:
        print(line, end="", file=sys.stderr)
        if ready := re.search(r"Serving on (\S+)(?: and https?://(\S+))?", line):
            return RunningServer(ready[1], process, ready[2])
    raise EngineError("The server did not start; its log above has the cause.")
