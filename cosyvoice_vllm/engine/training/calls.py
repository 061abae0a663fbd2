"""What an engine offers to those who train the model."""

import logging
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cosyvoice_vllm.checkpoint.adapter import read_adapter
from cosyvoice_vllm.checkpoint.lm_weights import read_replacement
from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError, ModelFolderError
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.rollout import Rollout
from cosyvoice_vllm.engine.request.handles import Call, UnaryCall
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.supervisor import Supervisor
from cosyvoice_vllm.engine.training.rollouts import Sampling

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


class Training:
    """The engine's calls for training: rollouts, scores, adapters and new weights.

    It is thread-safe. Cancelling a future stops its work. The calls that change the model block.
    """

    def __init__(self, stages: Stages, supervisor: Supervisor) -> None:
        self._stages = stages
        self._settings = stages.settings
        self._supervisor = supervisor

    def rollout(
        self, options: Options, text: str, n: int, *, caller: Caller = DEFAULT_CALLER
    ) -> Future[Rollout]:
        """Start drawing `n` samples of speech tokens for a text."""
        sampling = partial(Sampling, self._stages, options, text)
        return self._call("rollout", lambda call: sampling(call).rollout(n), caller)

    def score(
        self,
        options: Options,
        text: str,
        sequences: Sequence[Sequence[int]],
        *,
        caller: Caller = DEFAULT_CALLER,
    ) -> Future[Rollout]:
        """Start computing the log-probabilities of given speech tokens for a text."""
        sampling = partial(Sampling, self._stages, options, text)
        return self._call("score", lambda call: sampling(call).score(sequences), caller)

    def distributions(
        self, options: Options, text: str, tokens: Sequence[int]
    ) -> Future[list[list[float]]]:
        """Start computing the LM's whole distribution at each step of a given sequence."""
        sampling = partial(Sampling, self._stages, options, text)
        return self._call("score", lambda call: sampling(call).distributions(tokens))

    def adapters(self) -> list[str]:
        """The names of the loaded adapters."""
        return self._stages.versions.adapter_names

    def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        """Load a PEFT LoRA folder under a name."""
        if not (isinstance(name, str) and re.fullmatch(r"[\w./-]{1,128}", name)):
            raise InvalidRequestError(
                "An adapter's name has 1 to 128 letters, digits, dots, dashes, slashes or "
                "underscores."
            )
        versions = self._stages.versions
        versions.check_room(name)
        lora = _read(read_adapter, path, self._stages.config.lm, self._settings.max_adapter_rank)
        self._call("admin", lambda _: versions.load_adapter(name, lora)).result()
        _log.info("Loaded the adapter %s from %s", name, path)

    def unload_adapter(self, name: str) -> None:
        """Withdraw an adapter from new requests."""
        self._call("admin", lambda _: self._stages.versions.unload_adapter(name)).result()

    def load_weights(self, path: str | os.PathLike[str], wait_seconds: float) -> int:
        """Replace the LM's weights once open requests have ended, and return the new version."""
        if self._settings.quantization:
            raise ConfigurationError("Quantised weights cannot be replaced: restart the server.")
        if not 0 <= wait_seconds <= 3600:
            raise InvalidRequestError(f"wait_seconds must be from 0 to 3600, not {wait_seconds}.")
        versions = self._stages.versions
        weights = _read(read_replacement, path, self._stages.folder)
        replacing = self._call("admin", lambda _: versions.replace_weights(weights, wait_seconds))
        version = replacing.result()
        _log.info("Loaded version %d of the LM's weights from %s", version, path)
        return version

    def _call(
        self, kind: str, work: Callable[[Call], Awaitable[_T]], caller: Caller = DEFAULT_CALLER
    ) -> Future[_T]:
        call = UnaryCall[_T](self._stages.loop, kind, caller)
        self._supervisor.submit(call, partial(work, call))
        return call.future


def _read(reader: Callable[..., _T], path: str | os.PathLike[str], *arguments: Any) -> _T:
    """Read a file that a request names. If it is unusable, that is the request's fault."""
    if not os.fspath(path):
        raise InvalidRequestError("The path is empty.")
    try:
        return reader(Path(path), *arguments)
    except ModelFolderError as error:
        raise InvalidRequestError(str(error)) from error
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from error
