"""Measures loudness as ITU-R BS.1770 does, and sets it without clipping."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cosyvoice_vllm.audio import Samples

CEILING = 10 ** (-2 / 20)  # leaves room for peaks between samples, and for a codec's

# The standard's shelf and high-pass filter at 48 kHz, as numerator and denominator.
_FILTER_RATE = 48000
_K_WEIGHTING = (
    (
        (1.53512485958697, -2.69169618940638, 1.19839281085285),
        (1, -1.69065929318241, 0.73248077421585),
    ),
    ((1, -2, 1), (1, -1.99004745483398, 0.99007225036621)),
)
_STEP_SECONDS = 0.1
_BLOCK_STEPS = 4
_OFFSET = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET) / 10)
_RELATIVE_GATE = 0.1
_LIMITER_SECONDS = 0.005
_LIMITER_REACH = 3  # frames, over which the gain glides
_ATTEMPTS = 6
_LEAST_YIELD = 0.2  # LU for each dB of gain
_TOLERANCE = 0.1  # LU


def loudness(samples: Samples, rate: int) -> float:
    """Return the loudness in LUFS, as if silence lay around the sound. Silence gives -inf."""
    step = round(_STEP_SECONDS * rate)
    num_steps = len(samples) // step + _BLOCK_STEPS
    size = 1 << (num_steps * step).bit_length()
    weighted = np.fft.irfft(np.fft.rfft(samples, size) * _response(size, rate), size)
    steps = np.square(weighted[: num_steps * step]).reshape(-1, step).mean(axis=1)
    blocks = np.convolve(steps, np.full(_BLOCK_STEPS, 1 / _BLOCK_STEPS))
    blocks = blocks[blocks > _ABSOLUTE_GATE]
    if not len(blocks):
        return -math.inf
    return _OFFSET + 10 * math.log10(blocks[blocks > _RELATIVE_GATE * blocks.mean()].mean())


def levelled(samples: Samples, rate: int, target: float) -> Samples:
    """Return the samples at `target` LUFS, making up for what the limiter takes from the peaks."""
    result = samples
    level = loudness(samples, rate)
    gain = 0.0  # in dB
    step = target - level
    for _ in range(_ATTEMPTS):
        if math.isinf(level) or abs(target - level) < _TOLERANCE:
            break
        gain += step
        result = limited(samples * np.float32(10 ** (gain / 20)), rate)
        earlier = level
        level = loudness(result, rate)
        step = (target - level) / max((level - earlier) / step, _LEAST_YIELD)
    return limited(result, rate)


def limited(samples: Samples, rate: int) -> Samples:
    """Return the samples with the level turned down smoothly around each peak above `CEILING`."""
    if np.abs(samples).max(initial=0) <= CEILING:
        return samples
    size = round(_LIMITER_SECONDS * rate)
    peaks = np.maximum.reduceat(np.abs(samples), np.arange(0, len(samples), size))
    allowed = CEILING / np.maximum(peaks, CEILING)
    # The least gain nearby is held further than it is then averaged, so no peak gets more.
    gains = _around(_around(allowed, _LIMITER_REACH + 1).min(axis=1), _LIMITER_REACH).mean(axis=1)
    curve = np.interp(np.arange(len(samples)), (np.arange(len(gains)) + 0.5) * size, gains)
    return (samples * curve).astype(np.float32)


def _around(values: NDArray, reach: int) -> NDArray:
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)


@lru_cache(maxsize=8)
def _response(size: int, rate: int) -> NDArray[np.complex64]:
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(size, 1 / rate) / _FILTER_RATE)
    stages = [np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay) for b, a in _K_WEIGHTING]
    return np.prod(stages, axis=0).astype(np.complex64)
