"""Changes the speed of speech by interpolating its mel."""

import math

import numpy as np
from numpy.typing import NDArray


class Stretcher:
    """Resamples a segment's mel in time, piece by piece, wherever the pieces are cut."""

    def __init__(self, speed: float, is_whole: bool) -> None:
        """Start a segment. With `is_whole`, its mel is fitted end to end, as upstream fits it."""
        self._speed = speed
        self._is_whole = is_whole
        self._kept: list[NDArray[np.float32]] = []
        self._num_dropped = self._num_out = 0

    def push(self, mel: NDArray[np.float32], is_last: bool) -> NDArray[np.float32]:
        """Take the next frames, and return the stretched frames that they complete."""
        if self._speed == 1:
            return mel
        mel = np.concatenate([*self._kept, mel])
        num_in = self._num_dropped + len(mel)
        if num_in == 0:
            return mel
        end = max(math.floor(num_in / self._speed), int(is_last))
        step = num_in / end if self._is_whole else self._speed
        positions = (np.arange(self._num_out, end) + 0.5) * step - 0.5
        if not is_last:
            positions = positions[positions <= num_in - 1]
        positions = positions.clip(0, num_in - 1) - self._num_dropped
        below = positions.astype(int)
        above = np.minimum(below + 1, len(mel) - 1)
        weight = (positions - below).astype(np.float32)[:, None]

        self._num_out += len(positions)
        num_unneeded = int(below[-1]) if len(below) else 0
        self._kept = [mel[num_unneeded:]]
        self._num_dropped += num_unneeded
        return mel[below] * (1 - weight) + mel[above] * weight
