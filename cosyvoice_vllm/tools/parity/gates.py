"""How far each output may be from upstream's."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from cosyvoice_vllm.checkpoint.families import COSYVOICE3, Family
from cosyvoice_vllm.engine.hardware import Hardware


@dataclass(frozen=True)
class Gate:
    """The error that one output may have.

    `largest` bounds it in float32. A stage in half precision is held to twice `upstream_rms`, the
    rms error that upstream has there.
    """

    largest: float
    upstream_rms: float | None = None


EXACT = Gate(0)
PROBABILITIES = Gate(1e-6)
CONSTANTS = Gate(1e-5)
FEATURES = Gate(2e-3)
PITCH = Gate(2e-3)
PITCH_FROM_TOKENS = Gate(2e-2)
WAVE_FROM_TOKENS = Gate(1e-2)


def logits_gate(dtype: torch.dtype) -> Gate:
    """Return the gate of an LM whose weights have this precision. int8 is held to bfloat16's."""
    return Gate(5e-4, {torch.float16: 0.011, torch.bfloat16: 0.091, torch.int8: 0.091}.get(dtype))


class ModelGates:
    """The gates that depend on a model's family, or on the precision that a network runs in."""

    def __init__(self, family: Family, hardware: Hardware) -> None:
        def gate(dtype: torch.dtype, largest: float, float16: float, bfloat16: float) -> Gate:
            return Gate(largest, {torch.float16: float16, torch.bfloat16: bfloat16}.get(dtype))

        flow = hardware.acoustic_dtype
        vocoder = hardware.vocoder_weight_dtype
        self.logits = logits_gate(hardware.lm_weight_dtype)
        self.wave_from_source = gate(vocoder, 1e-5, 4.6e-5, 3.5e-4)
        self.wave_from_mel = gate(vocoder, 2e-3, 0.023, 0.032)
        if family == COSYVOICE3:
            # The rms errors are upstream's once its time is kept in float32.
            self.mu = gate(flow, 1e-4, 0.0035, 0.030)
            self.mel = gate(flow, 4e-4, 0.0035, 0.030)
            self.source = Gate(1e-3)
            self.short_wave = gate(vocoder, 1e-3, 0.023, 0.032)  # from the mel of hift.npz
        else:
            self.mu = self.mel = gate(flow, 2e-4, 0.019, 0.060)
            self.source = Gate(3e-3)
            self.short_wave = self.wave_from_mel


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


def compare(name: str, ours: ArrayLike, golden: ArrayLike, gate: Gate) -> Comparison:
    """Measure an output against the golden one, as the gate prescribes."""
    ours = np.asarray(ours, np.float64)
    golden = np.asarray(golden, np.float64)
    if ours.shape != golden.shape:
        return Comparison(name, "shape", np.inf, gate.largest)
    errors = np.abs(ours - golden)
    if gate.upstream_rms is not None and errors.size:
        rms = float(np.sqrt(np.mean(errors**2)))
        return Comparison(name, "rms", rms, 2 * gate.upstream_rms)
    return Comparison(name, "max", float(errors.max(initial=0)), gate.largest)
