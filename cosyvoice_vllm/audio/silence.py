"""Where sound begins and ends."""

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.audio.pcm import Samples
from cosyvoice_vllm.core.encoding import Encoding

FRAME_SECONDS = 0.01
_LEAST_POWER = 1e-12
_KEPT_SECONDS = 0.03
# These begin with some 45 ms of silence of their own, which a stream cannot have its player skip.
_KEPT_BEFORE_CODEC = {Encoding.MP3: 0.005, Encoding.AAC: 0.005}
_SURE_DBFS = -45
_SOFT_DBFS = -55
_FAINT_DBFS = -62
_ABOVE_BACKGROUND = 8  # dB
_BACKGROUND_FRAMES = 15
_PAUSE_FRAMES = 12
_GAP_FRAMES = 4  # a dip within an onset, as between a plosive and its breath


def frame_levels(samples: Samples, rate: int) -> NDArray[np.float32]:
    """The level of each whole frame, in dBFS. A constant offset is no sound."""
    size = round(FRAME_SECONDS * rate)
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1)
    return 10 * np.log10(power + _LEAST_POWER)


def sound_onsets(samples: Samples, rate: int) -> NDArray[np.float64]:
    """The seconds at which sound returns after a pause. The first sound does not count."""
    loud = np.flatnonzero(frame_levels(samples, rate) > _SURE_DBFS)
    return loud[1:][np.diff(loud) > _PAUSE_FRAMES].astype(np.float64) * FRAME_SECONDS


def num_silent_at_start(samples: Samples, rate: int) -> int:
    """How many samples come before the first sound, however softly that begins."""
    frame = _onset(frame_levels(samples, rate))
    return len(samples) if frame < 0 else frame * round(FRAME_SECONDS * rate)


def num_silent_at_end(samples: Samples, rate: int) -> int:
    return num_silent_at_start(samples[::-1], rate)


def kept_lead(encoding: Encoding) -> float:
    """The seconds before the first sound that `trim_silence` leaves."""
    return _KEPT_BEFORE_CODEC.get(encoding, _KEPT_SECONDS)


class LeadTrimmer:
    """Drops the silence before a stream's first sound. What it returns is otherwise unchanged."""

    def __init__(self, rate: int, kept_seconds: float) -> None:
        self._rate = rate
        self._kept = round(rate * kept_seconds)
        self._held: Samples = np.zeros(0, np.float32)
        self._start: int | None = None

    @property
    def seconds_dropped(self) -> float:
        """The length of the silence to drop, which is all that was pushed until a sound comes."""
        return (len(self._held) if self._start is None else self._start) / self._rate

    @property
    def seconds_in_hand(self) -> float:
        return len(self._held) / self._rate - self.seconds_dropped

    @property
    def num_dropped(self) -> int:
        """How many samples `take` leaves out."""
        return self._start or 0

    def push(self, samples: Samples) -> None:
        self._held = np.concatenate([self._held, samples])
        if self._start is None and (frame := _onset(frame_levels(self._held, self._rate))) >= 0:
            self._start = max(0, frame * round(FRAME_SECONDS * self._rate) - self._kept)

    def take(self) -> Samples:
        """Return the audio from just before the first sound, or all of it if there was none."""
        return self._held[self._start :]


def _onset(levels: NDArray[np.float32]) -> int:
    """The frame where the first sound begins, however softly, or -1.

    It waits for a level that is surely sound, and goes back from there to the background's.
    The first frame never counts: the vocoder begins with a faint click.
    """
    loud = np.flatnonzero(levels[1:] > _SURE_DBFS)
    if not len(loud):
        return -1
    start = int(loud[0]) + 1
    # A short stretch may be the soft onset itself, so it shows no background.
    most = _SURE_DBFS if start >= _BACKGROUND_FRAMES else _SOFT_DBFS
    threshold = np.clip(np.percentile(levels[:start], 20) + _ABOVE_BACKGROUND, _FAINT_DBFS, most)
    for frame in np.flatnonzero(levels[1:start] > threshold)[::-1] + 1:
        if start - frame > _GAP_FRAMES + 1:
            break
        start = int(frame)
    return start
