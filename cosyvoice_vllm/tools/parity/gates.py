"""How far each output may be from upstream's."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike

from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3


@dataclass(frozen=True)
class Gate:
    """The error that one output may have.

    `largest` bounds it in float32. A stage in half precision is held to twice the rms error that
    upstream has there.
    """

    largest: float
    upstream_rms: dict[torch.dtype, float] = field(default_factory=dict)


def _halves(float16: float, bfloat16: float) -> dict[torch.dtype, float]:
    return {torch.float16: float16, torch.bfloat16: bfloat16}


EXACT = Gate(0)
PROBABILITIES = Gate(1e-6)
CONSTANTS = Gate(1e-5)
FEATURES = Gate(2e-3)
LOGITS = Gate(5e-4, {**_halves(0.011, 0.091), torch.int8: 0.091})  # int8 is held to bfloat16's
PITCH = Gate(2e-3)
PITCH_FROM_TOKENS = Gate(2e-2)
WAVE_FROM_SOURCE = Gate(1e-5, _halves(4.6e-5, 3.5e-4))
WAVE_FROM_MEL = Gate(2e-3, _halves(0.023, 0.032))
WAVE_FROM_TOKENS = Gate(1e-2)


@dataclass(frozen=True)
class FamilyGates:
    """The gates that differ between model families."""

    mu: Gate
    mel: Gate
    source: Gate
    short_wave: Gate  # from the mel of hift.npz


_SECOND_MEL = Gate(2e-4, _halves(0.019, 0.060))
_THIRD_HALVES = _halves(0.0035, 0.030)  # upstream's, once its time is kept in float32
BY_FAMILY = {
    COSYVOICE2: FamilyGates(_SECOND_MEL, _SECOND_MEL, Gate(3e-3), WAVE_FROM_MEL),
    COSYVOICE3: FamilyGates(
        mu=Gate(1e-4, _THIRD_HALVES),
        mel=Gate(4e-4, _THIRD_HALVES),
        source=Gate(1e-3),
        short_wave=Gate(1e-3, WAVE_FROM_MEL.upstream_rms),
    ),
}


@dataclass(frozen=True)
class Comparison:
    """One output's error beside its gate."""

    name: str
    measure: str
    error: float
    gate: float

    @property
    def has_passed(self) -> bool:
        """Whether the error is within the gate."""
        return self.error <= self.gate  # false for NaN


def compare(
    name: str, ours: ArrayLike, golden: ArrayLike, gate: Gate, dtype: torch.dtype = torch.float32
) -> Comparison:
    """Measure an output against the golden one, as the gate prescribes for `dtype`."""
    ours = np.asarray(ours, np.float64)
    golden = np.asarray(golden, np.float64)
    if ours.shape != golden.shape:
        return Comparison(name, "shape", np.inf, gate.largest)
    errors = np.abs(ours - golden)
    if dtype in gate.upstream_rms and errors.size:
        rms = float(np.sqrt(np.mean(errors**2)))
        return Comparison(name, "rms", rms, 2 * gate.upstream_rms[dtype])
    return Comparison(name, "max", float(errors.max(initial=0)), gate.largest)
