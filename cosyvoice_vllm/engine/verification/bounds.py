"""How far each stage may be from the reference, and the safer choice for one that is too far."""

from dataclasses import dataclass
from typing import Any

import torch

from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.hardware import Hardware, dtype_name
from cosyvoice_vllm.engine.verification.comparison import (
    CACHED_MEL,
    DRAWS,
    LOGITS,
    WAVEFORM,
    WHOLE_MEL,
)

_FAILED = "The start-up verification failed."
_PRECISION_ARGS = {"dtype", "quantization", "kv_cache_dtype"}  # of vLLM
_BY_ENGINE_ARGS = "as the engine arguments set it"
# Relative rms errors, by precision or quantization. docs/fidelity.md has what sound models give.
_MEL_BOUNDS = {"float32": 0.002, "float16": 0.015, "bfloat16": 0.06}
_QUANTISED_BOUNDS = {"int8": 0.2, "fp8": 0.3, "awq": 0.6, _BY_ENGINE_ARGS: 0.6}
_BOUNDS = {
    LOGITS: {"float32": 0.01, "float16": 0.02, "bfloat16": 0.1, **_QUANTISED_BOUNDS},
    WHOLE_MEL: _MEL_BOUNDS,
    CACHED_MEL: _MEL_BOUNDS,
    WAVEFORM: {"float32": 0.01, "float16": 0.015, "bfloat16": 0.08},
}
_MISDRAWN_BOUND = 0.1  # rounding may tip one draw of the twelve
_FLOAT32_COST = "in float32, which takes twice the memory and is slower"


@dataclass(frozen=True)
class Check:
    """One stage's error beside its bound."""

    stage: str
    precision: str
    error: float
    bound: float

    @property
    def has_passed(self) -> bool:
        """Whether the error is within the bound."""
        return self.error <= self.bound

    def __str__(self) -> str:
        return f"{self.stage} ({self.precision}): error {self.error:.2g}, bound {self.bound:g}"


def judge(stage: str, error: float, hardware: Hardware, settings: Settings) -> Check:
    """Set a stage's error beside the bound for the precision that it runs in."""
    if stage in (LOGITS, DRAWS):
        precision = settings.quantization or dtype_name(hardware.lm_weight_dtype)
        if _PRECISION_ARGS & settings.engine_args.keys():
            precision = _BY_ENGINE_ARGS
    elif stage == WAVEFORM:
        precision = dtype_name(hardware.vocoder_weight_dtype)
    else:
        precision = dtype_name(hardware.acoustic_dtype)
    bound = _MISDRAWN_BOUND if stage == DRAWS else _BOUNDS[stage][precision]
    return Check(stage, precision, error, bound)


@dataclass(frozen=True)
class Fallback:
    """A safer way to run one network."""

    changes: dict[str, Any]  # to the fields of `Hardware`
    outcome: str  # what then runs how, and at what cost


def fallback_for(miss: Check, hardware: Hardware, settings: Settings) -> Fallback:
    """Choose float32, or after that the plain operations.

    Raises `EngineError` if the user has chosen the setting, or if nothing is safer.
    """
    is_lm = miss.stage in (LOGITS, DRAWS)
    if miss.precision != "float32":
        if is_lm:
            _refuse_if_chosen(miss, settings, "quantization", "dtype")
            if miss.precision == _BY_ENGINE_ARGS:
                _refuse_if_chosen(miss, settings, "engine_args")
            changes = {"lm_dtype": torch.float32, "packed_dtype": None}
            return Fallback(changes, f"The LM runs {_FLOAT32_COST}")
        if miss.stage == WAVEFORM:
            _refuse_if_chosen(miss, settings, "vocoder_dtype")
            return Fallback({"vocoder_dtype": torch.float32}, f"The vocoder runs {_FLOAT32_COST}")
        _refuse_if_chosen(miss, settings, "dtype")
        outcome = f"The flow runs {_FLOAT32_COST}, and its cache holds half as many streams"
        return Fallback({"acoustic_dtype": torch.float32}, outcome)
    if is_lm and hardware.backend == "vllm":
        _refuse_if_chosen(miss, settings, "backend", "lm_worker", "arrangement", "engine_args")
        outcome = "The LM runs on the torch backend, which is much slower with many streams"
        return Fallback({"backend": "torch", "has_vllms_worker": False}, outcome)
    if not is_lm and not hardware.has_plain_ops:
        outcome = "The flow and the vocoder run without our kernels and graphs, which is slower"
        return Fallback({"has_plain_ops": True}, outcome)
    raise EngineError(
        f"{_FAILED} {miss}. No safer setting is left. Please report it, with the output of "
        "cosyvoice-serve --verify."
    )


def _refuse_if_chosen(miss: Check, settings: Settings, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value and value != "auto":
            raise EngineError(
                f"{_FAILED} {miss}. Leave out the setting {name}={value}, and the server takes "
                "a safer and slower one."
            )
