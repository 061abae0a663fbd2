"""One of the model folder's ONNX files, loaded on first use."""

import hashlib
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, EngineError, ModelFolderError

logger = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_MAX_THREADS = 4
_LEAST_WORKSPACE = 512 << 20


class OnnxModel:
    """An ONNX Runtime session on CUDA, which moves to the CPU for good if CUDA fails it."""

    def __init__(self, path: Path, *, use_cuda: bool) -> None:
        self.path = path
        self.is_on_cuda = False  # known once it is loaded
        self._use_cuda = use_cuda
        self._lock = threading.Lock()
        self._session: Any = None

    def digest(self) -> str:
        """Return the file's SHA-256, or "absent" if there is no file."""
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return "absent"
        except OSError as error:
            raise ModelFolderError(f"{self.path} cannot be read: {error.strerror}") from error

    def load(self, num_inputs: int) -> None:
        """Open the session if need be, and check that the model takes so many inputs."""
        with self._lock:
            if self._session is None:
                self._open_first()
        count = len(self._session.get_inputs())
        if count != num_inputs:
            raise ModelFolderError(
                f"{self.path} is not the model that its name says: the number of its inputs is "
                f"{count}, not {num_inputs}"
            )

    def run(self, *inputs: NDArray) -> NDArray:
        """Return the first output, flattened. Inputs go by position, since their names vary."""
        self.load(len(inputs))
        # On CUDA, one clip at a time, each in an empty arena, so that its bound is enough for all.
        with self._lock:
            if self.is_on_cuda:
                try:
                    return self._run(self._session, inputs, _emptying_the_arena())
                except EngineError as error:
                    # An input that the CPU fails too is no reason to leave CUDA.
                    session = self._open(use_cuda=False)
                    output = self._run(session, inputs)
                    self._warn_of_cpu(f"CUDA failed ({error.__cause__})")
                    self._session = session
                    self.is_on_cuda = False
                    return output
        return self._run(self._session, inputs)

    def _run(self, session: Any, inputs: Sequence[NDArray], options: Any = None) -> NDArray:
        try:
            names = [entry.name for entry in session.get_inputs()]
            return session.run(None, dict(zip(names, inputs, strict=True)), options)[0].reshape(-1)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise EngineError(f"{self.path.name} failed on the clip: {error}") from error

    def _open_first(self) -> None:
        cause = "ONNX Runtime could not use CUDA. Install onnxruntime-gpu, without onnxruntime"
        try:
            self._session = self._open(self._use_cuda)
        except ModelFolderError as error:
            if not self._use_cuda:
                raise
            self._session = self._open(use_cuda=False)
            cause = f"CUDA failed ({error.__cause__})"
        # A GPU build lists CUDA as available even where it cannot start it.
        provider = self._session.get_providers()[0]
        self.is_on_cuda = provider == _CUDA
        if self._use_cuda and not self.is_on_cuda:
            self._warn_of_cpu(cause)
        else:
            logger.info("%s runs on %s", self.path.name, provider)

    def _warn_of_cpu(self, cause: str) -> None:
        logger.warning("%s runs on %s, so new clips are slower: %s.", self.path.name, _CPU, cause)

    def _open(self, use_cuda: bool) -> Any:
        if not self.path.is_file():
            raise ConfigurationError(
                f"the model folder has no {self.path.name}, so it cannot use audio clips"
            )
        keep_private()
        try:
            import onnxruntime
        except ImportError as error:
            raise ConfigurationError(
                "using audio clips needs ONNX Runtime: install the gpu or the cpu extra"
            ) from error

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # A clip is prepared beside live streams, which need the cores more.
        options.intra_op_num_threads = max(1, min(_MAX_THREADS, (os.cpu_count() or 1) // 2))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list[Any] = [_CPU]
        if use_cuda and _CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA, self._cuda_options()))
            options.enable_mem_pattern = False  # it would plan one block for each length of clip
        try:
            session = onnxruntime.InferenceSession(str(self.path), options, providers=providers)
        except Exception as error:
            reason = " ".join(str(error).split())
            raise ModelFolderError(f"{self.path} cannot be loaded: {reason}") from error
        session.disable_fallback()  # its own move to the CPU is announced only on stdout
        return session

    def _cuda_options(self) -> dict[str, object]:
        """Bound the arena to the weights and as much again, which the memory budget allows."""
        size = self.path.stat().st_size
        return {
            "gpu_mem_limit": size + max(size, _LEAST_WORKSPACE),
            "arena_extend_strategy": "kSameAsRequested",
            # Each clip has a new length, so a search for the best kernel would never pay off.
            "cudnn_conv_algo_search": "HEURISTIC",
            "cudnn_conv_use_max_workspace": "0",
        }


def _emptying_the_arena() -> Any:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    return options
