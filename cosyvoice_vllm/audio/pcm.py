"""The encodings that store each sample on its own. A client has no PyAV, so these use NumPy."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError

Samples = NDArray[np.float32]  # mono, full scale at ±1

SAMPLE_BYTES = {Encoding.PCM_S16: 2, Encoding.PCM_F32: 4, Encoding.MULAW: 1, Encoding.ALAW: 1}
MIN_RATE, MAX_RATE = 4000, 384000  # of audio that a caller brings
_FULL_SCALE = 32768


def to_pcm(samples: Samples, encoding: Encoding) -> bytes:
    """Encode samples as bare bytes. The integer encodings clip at full scale."""
    _require_pcm(encoding)
    if encoding == Encoding.PCM_F32:
        return np.asarray(samples, "<f4").tobytes()
    linear = np.asarray(samples) * _FULL_SCALE
    np.rint(linear, out=linear).clip(-_FULL_SCALE, _FULL_SCALE - 1, out=linear)
    if encoding == Encoding.PCM_S16:
        return linear.astype("<i2").tobytes()
    return _g711_codes(encoding)[linear.astype(np.int32) + _FULL_SCALE].tobytes()


def from_pcm(data: bytes, encoding: Encoding) -> Samples:
    _require_pcm(encoding)
    if len(data) % SAMPLE_BYTES[encoding]:
        raise InvalidRequestError(f"{len(data)} bytes are not a whole number of {encoding} samples")
    if encoding == Encoding.PCM_F32:
        return np.frombuffer(data, "<f4").astype(np.float32)
    if encoding == Encoding.PCM_S16:
        linear = np.frombuffer(data, "<i2")
    else:
        linear = _g711_levels(encoding)[np.frombuffer(data, np.uint8)]
    return linear.astype(np.float32) / np.float32(_FULL_SCALE)


def _require_pcm(encoding: Encoding) -> None:
    if encoding not in SAMPLE_BYTES:
        raise InvalidRequestError(
            f"{encoding} is not an encoding of bare samples; those are {', '.join(SAMPLE_BYTES)}"
        )


@cache
def _g711_levels(encoding: Encoding) -> NDArray[np.int16]:
    """The 16-bit level of each of the 256 codes."""
    bits = np.arange(256) ^ (0xFF if encoding == Encoding.MULAW else 0xD5)
    segment = (bits >> 4) & 7
    step = bits & 15
    if encoding == Encoding.MULAW:
        magnitude = ((8 * step + 132) << segment) - 132
    else:
        magnitude = np.where(segment == 0, 16 * step + 8, (8 * step + 132) << segment)
    return np.where(bits & 0x80, -magnitude, magnitude).astype(np.int16)


@cache
def _g711_codes(encoding: Encoding) -> NDArray[np.uint8]:
    """The nearest code for each 16-bit level. Ties go up, which gives silence its usual code."""
    levels = _g711_levels(encoding).astype(np.float64)
    order = np.argsort(levels, kind="stable")
    borders = (levels[order[:-1]] + levels[order[1:]]) / 2
    nearest = np.searchsorted(borders, np.arange(-_FULL_SCALE, _FULL_SCALE), side="right")
    return order[nearest].astype(np.uint8)
