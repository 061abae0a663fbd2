"""Tells a recording's speech from its background, which may rumble, drift or hold a tap."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cosyvoice_vllm.audio.clips.clip import Clip
from cosyvoice_vllm.audio.silence import frame_levels

_STRETCH_FRAMES = 40  # speech is never quiet or steady for so long
_FAINTEST_DB, _LOUDEST_BACKGROUND_DB = -50, -20  # against the loudest frame
_ABOVE_BACKGROUND_DB = 3
_STEADY_DB = 6
_SHORTEST_WORD_FRAMES = 10


def speech_frames(clip: Clip) -> NDArray[np.intp]:
    """The indices of the frames with speech, however soft. There is at least one."""
    levels = frame_levels(clip.samples, clip.sample_rate)
    size = min(_STRETCH_FRAMES, len(levels))
    peaks = sliding_window_view(levels, size).max(axis=1)
    is_quiet = peaks < levels.max() + _LOUDEST_BACKGROUND_DB
    threshold = levels.max() + _FAINTEST_DB
    if is_quiet.any():
        threshold = max(threshold, peaks.min() + _ABOVE_BACKGROUND_DB)

    # Differences leave out rumble, whose level swings from frame to frame.
    treble = frame_levels(np.diff(clip.samples, prepend=clip.samples[0]), clip.sample_rate)
    is_steady = np.ptp(sliding_window_view(treble, size), axis=1) < _STEADY_DB
    is_background = np.convolve(is_quiet & is_steady, np.ones(size)) > 0
    return _without_taps(np.flatnonzero((levels > threshold) & ~is_background))


def _without_taps(frames: NDArray[np.intp]) -> NDArray[np.intp]:
    """Drops the sounds that stand alone and are too short for a word, unless that is all."""
    sounds = np.split(frames, np.flatnonzero(np.diff(frames) > _STRETCH_FRAMES) + 1)
    words = [sound for sound in sounds if len(sound) >= _SHORTEST_WORD_FRAMES]
    return np.concatenate(words or sounds)
