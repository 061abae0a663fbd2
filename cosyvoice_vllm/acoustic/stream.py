"""Keeps a segment's vocoder state from chunk to chunk, so that its chunks join exactly."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.acoustic.timeline import Window

# A stream's first chunk takes less look-ahead where it would otherwise be shorter than this.
_EAGER_FRAMES = 25


@dataclass(frozen=True)
class Geometry:
    """Holds the vocoder's receptive field and sizes, in frames, by which windows are cut."""

    gap: int  # of silence, which keeps any one layer from reading across to the next window
    behind: int  # that a frame's samples depend on, given the phase
    ahead: int
    eager_ahead: int  # that a first chunk can do with
    pitch_reach: int  # into a window, from where on its pitch is exact
    frame_samples: int
    num_mels: int


class VocoderStream:
    """Cuts a growing mel into overlapping windows whose middles join into the one-shot waveform."""

    def __init__(self, geometry: Geometry, max_frames: int, is_eager: bool) -> None:
        self._geometry = geometry
        self._anchor = geometry.pitch_reach
        self._frame_samples = geometry.frame_samples
        self._max_frames = max_frames
        self._is_eager = is_eager
        self._mel: NDArray[np.float32] = np.zeros((0, geometry.num_mels), np.float32)
        self._position = 0  # of self._mel[0] in the segment
        self._num_done = 0  # frames of self._mel whose samples have been returned
        self._phase = 0
        self._is_complete = False
        # The samples and phases of its next window, once that is decoded.
        self.decoded: tuple[NDArray[np.float32], NDArray[np.int64]] | None = None

    def push(self, mel: NDArray[np.float32], is_last: bool) -> None:
        """Append mel frames. `is_last` says that the segment ends with them."""
        self._mel = np.concatenate([self._mel, mel])
        self._is_complete = is_last

    def window(self) -> Window | None:
        """Return the window to decode next, or None if it would give no new samples."""
        if self._num_ready() <= self._num_done:
            return None
        anchor = self._anchor if self._position else 0
        return Window(self._mel[: self._max_frames], self._position, anchor, self._phase)

    def window_after(self, fresh: range, is_last: bool) -> Window | None:
        """Return what `window` will be once these frames of the flow's batch have been pushed."""
        later = copy(self)
        later.push(np.zeros((len(fresh), self._mel.shape[1]), np.float32), is_last)
        window = later.window()
        return window and replace(window, fresh=fresh[: max(0, len(window.mel) - len(self._mel))])

    def advance(self) -> NDArray[np.float32]:
        """Move past the `decoded` window, and return its new samples."""
        assert self.decoded is not None
        samples, phases = self.decoded
        self.decoded = None
        end = self._num_ready()
        new = samples[self._num_done * self._frame_samples : end * self._frame_samples]
        num_dropped = max(0, end - self._geometry.behind)
        if num_dropped:
            self._phase = int(phases[num_dropped + self._anchor])
        self._mel = self._mel[num_dropped:]
        self._position += num_dropped
        self._num_done = end - num_dropped
        self._is_eager = False
        return new

    def _num_ready(self) -> int:
        if self._is_complete and len(self._mel) <= self._max_frames:
            return len(self._mel)
        known = min(len(self._mel), self._max_frames)
        eager = min(known - self._geometry.eager_ahead, _EAGER_FRAMES) if self._is_eager else 0
        return max(known - self._geometry.ahead, eager)


@dataclass(frozen=True)
class Sink:
    """Names the vocoder stream that takes a run's new frames, so one pass runs both networks."""

    stream: VocoderStream
    num_old: int  # frames at the run's start that the stream has had, or that are the prompt's
    is_last: bool
