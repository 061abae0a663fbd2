"""Lays sounds on a timeline, and passes on what no later sound can change."""

from collections.abc import Callable

import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.narration.loudness import limited
from cosyvoice_vllm.narration.sounds import Sound


class Mixer:
    """Positions count samples. Sounds come in their order, and may overlap."""

    def __init__(self, write: Callable[[Samples], None], rate: int) -> None:
        self._write = write
        self._rate = rate
        self._num_written = 0
        self._held: Samples = np.zeros(0, np.float32)

    def add(self, sound: Sound, position: int) -> None:
        """Its audible part begins at `position`."""
        first = position - sound.start
        self._write_until(first)
        samples = sound.samples[self._num_written - first :]
        mixed = np.zeros(max(len(samples), len(self._held)), np.float32)
        mixed[: len(self._held)] = self._held
        mixed[: len(samples)] += samples
        self._held = limited(mixed, self._rate)

    def finish(self, least_length: int) -> int:
        """Returns the recording's length."""
        self._write_until(max(least_length, self._num_written + len(self._held)))
        return self._num_written

    def _write_until(self, position: int) -> None:
        while (missing := min(position - self._num_written, 10 * self._rate)) > 0:
            piece = self._held[:missing] if len(self._held) else np.zeros(missing, np.float32)
            self._held = self._held[missing:]
            self._write(piece)
            self._num_written += len(piece)
