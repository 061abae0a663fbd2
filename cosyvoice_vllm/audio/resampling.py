"""The resampler that the model's front end was trained with: torchaudio's default."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cosyvoice_vllm.audio.pcm import Samples

_ZERO_CROSSINGS = 6
_ROLLOFF = 0.99
_BLOCK_VALUES = 1 << 18


def resample(samples: Samples, rate_in: int, rate_out: int) -> Samples:
    """A Hann-windowed sinc filter. Returns ceil(n * rate_out / rate_in) samples."""
    if rate_in == rate_out or not len(samples):
        return np.asarray(samples, np.float32)
    common = math.gcd(rate_in, rate_out)
    stride = rate_in // common
    num_phases = rate_out // common
    length = -(-len(samples) * rate_out // rate_in)
    cutoff = _ROLLOFF * min(rate_in, rate_out) / rate_in
    reach = math.ceil(_ZERO_CROSSINGS / cutoff)
    offsets = np.arange(-reach, reach + 1)

    # Only the taps under the window are kept. A strided convolution would need
    # rate_in x rate_out of them when the two rates share no factor.
    fractions = np.arange(min(num_phases, length)) * stride % num_phases / num_phases
    u = (cutoff * (offsets - fractions[:, None])).clip(-_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    taps = (cutoff * np.sinc(u) * np.cos(np.pi * u / (2 * _ZERO_CROSSINGS)) ** 2).astype(np.float32)

    windows = sliding_window_view(np.pad(np.asarray(samples, np.float32), reach), len(offsets))
    result = np.empty(length, np.float32)
    block = max(1, _BLOCK_VALUES // len(offsets))
    for start in range(0, length, block):
        k = np.arange(start, min(start + block, length))
        result[k] = np.einsum("kt,kt->k", windows[k * stride // num_phases], taps[k % num_phases])
    return result
