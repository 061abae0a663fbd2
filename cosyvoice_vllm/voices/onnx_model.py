"""One of the model folder's ONNX files, loaded on first use."""

import hashlib
import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext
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
    def __init__(self, path: Path, *, use_cuda: bool) -> None:
        self.path = path
        self._use_cuda = use_cuda
        self._lock = threading.Lock()
        self._session: Any = None
        self._run_options: Any = None
        self._turn: AbstractContextManager[object] = nullcontext()

    def digest(self) -> str:
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return "absent"
        except OSError as error:
            raise ModelFolderError(f"{self.path} cannot be read: {error.strerror}") from error

    def load(self, num_inputs: int) -> Any:
        """The session, of a model that has to take so many inputs."""
        with self._lock:
            if self._session is None:
                self._session = self._open()
        if (count := len(self._session.get_inputs())) != num_inputs:
            raise ModelFolderError(
                f"{self.path} is not the model that its name says: the number of its inputs is "
                f"{count}, not {num_inputs}"
            )
        return self._session

    def run(self, *inputs: NDArray) -> NDArray:
        """The first output, flattened. Inputs go by position: their names vary between exports."""
        session = self.load(len(inputs))
        try:
            names = [entry.name for entry in session.get_inputs()]
            with self._turn:
                outputs = session.run(
                    None, dict(zip(names, inputs, strict=True)), self._run_options
                )
            return outputs[0].reshape(-1)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise EngineError(f"{self.path.name} failed on the clip: {error}") from error

    def _open(self) -> Any:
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
        options.intra_op_num_threads = _num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list[Any] = [_CPU]
        if self._use_cuda and _CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA, self._cuda_options()))
            options.enable_mem_pattern = False  # it would plan one block for each length of clip
        try:
            session = onnxruntime.InferenceSession(str(self.path), options, providers=providers)
        except Exception as error:
            reason = " ".join(str(error).split())
            raise ModelFolderError(f"{self.path} cannot be loaded: {reason}") from error

        # A GPU build lists CUDA as available even where it cannot start it.
        provider = session.get_providers()[0]
        if provider == _CUDA:
            # One clip at a time, each in an empty arena, so that the bound is enough for all.
            self._turn = threading.Lock()
            self._run_options = onnxruntime.RunOptions()
            self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
        if self._use_cuda and provider != _CUDA:
            logger.warning(
                "%s runs on %s: ONNX Runtime could not use CUDA, so new clips are slower. "
                "Install onnxruntime-gpu, without onnxruntime beside it.",
                self.path.name,
                provider,
            )
        else:
            logger.info("%s runs on %s", self.path.name, provider)
        return session

    def _cuda_options(self) -> dict[str, object]:
        """The arena holds the weights and as much again, which is what the memory budget allows."""
        size = self.path.stat().st_size
        return {
            "gpu_mem_limit": size + max(size, _LEAST_WORKSPACE),
            "arena_extend_strategy": "kSameAsRequested",
            # Each clip has a new length, so a search for the best kernel would never pay off.
            "cudnn_conv_algo_search": "HEURISTIC",
            "cudnn_conv_use_max_workspace": "0",
        }


def _num_threads() -> int:
    return max(1, min(_MAX_THREADS, (os.cpu_count() or 1) // 2))
