"""Where sound begins and ends."""

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.audio.pcm import Samples

FRAME_SECONDS = 0.01
_LEAST_POWER = 1e-12


def frame_levels(samples: Samples, rate: int) -> NDArray[np.float32]:
    """The level of each whole frame, in dBFS. A constant offset is no sound."""
    size = round(FRAME_SECONDS * rate)
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1)
    return 10 * np.log10(power + _LEAST_POWER)
