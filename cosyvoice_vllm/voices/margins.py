"""Cuts a new clip's silences, to a length that gives its voice the shortest wait.

The flow works in blocks of 25 tokens that count from the start of the prompt, and a block needs 3
tokens of look-ahead. A first chunk is what the prompt leaves of a block, if that is 10 tokens or
more. So a prompt that ends 12 to 15 tokens into a block waits for 16 to 13, and others for up
to 37.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cosyvoice_vllm.audio import Clip, read_clip
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, frame_levels
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.voices.limits import LONG_PROMPT_SECONDS, MAX_PROMPT_SECONDS, TOKENS_PER_SECOND

_BLOCK_TOKENS = 25
_FIRST_END = 12
_LAST_END = 15
# Seconds of silence. The LM goes on from the clip's end, and skips words after a long one there.
_LEAST_TAIL, _MOST_TAIL = 0.04, 0.24
# The lead takes what the tail cannot.
_LEAST_LEAD = 0.04
_USUAL_LEAD = 0.24
_PAUSE_FRAMES = 60  # the most that is kept of a pause
_MAX_SILENT_SECONDS = 30  # that a clip may have beyond the limit on its speech
# For telling speech from its background, which may rumble, drift or hold a tap.
_STRETCH_FRAMES = 40  # speech is never quiet or steady for so long
# Against the loudest frame.
_FAINTEST_DB = -50
_LOUDEST_BACKGROUND_DB = -20
_ABOVE_BACKGROUND_DB = 3
_STEADY_DB = 6
_SHORTEST_WORD_FRAMES = 10


def read_prompt(data: bytes) -> Clip:
    """Decode a reference clip, whose length `with_margins` checks once its silences are cut."""
    return read_clip(data, max_seconds=MAX_PROMPT_SECONDS, spare_seconds=_MAX_SILENT_SECONDS)


def with_margins(clip: Clip) -> Clip:
    """Cut or add silence, and nothing else. A clip that is still long gets a warning."""
    rate = clip.sample_rate
    frame = round(FRAME_SECONDS * clip.sample_rate)
    sounds = _speech_frames(clip)
    is_kept = np.ones(len(clip.samples), bool)
    for index in np.flatnonzero(np.diff(sounds) > _PAUSE_FRAMES + 1):
        first, last = sounds[index] + 1 + _PAUSE_FRAMES // 2, sounds[index + 1] - _PAUSE_FRAMES // 2
        is_kept[first * frame : last * frame] = False
    samples = clip.samples[is_kept]
    begin, end = sounds[0] * frame, (sounds[-1] + 1) * frame - (len(is_kept) - len(samples))
    if end - begin > (MAX_PROMPT_SECONDS + FRAME_SECONDS) * rate:
        raise InvalidRequestError(
            f"without its silences, the clip is longer than the limit of {MAX_PROMPT_SECONDS} s"
        )

    least_tokens = ((end - begin) / rate + _LEAST_LEAD + _LEAST_TAIL) * TOKENS_PER_SECOND
    num_tokens = _prompt_length(math.ceil(least_tokens))
    length = math.ceil(num_tokens * rate / TOKENS_PER_SECOND)
    earliest = end + round(_LEAST_TAIL * rate) - length
    latest = min(end + round(_MOST_TAIL * rate) - length, begin - round(_LEAST_LEAD * rate))
    start = max(earliest, min(max(0, begin - round(_USUAL_LEAD * rate)), latest))
    padded = np.pad(samples, (max(0, -start), max(0, start + length - len(samples))))
    warnings = (*clip.warnings, *_length_warnings((end - begin) / rate))
    return Clip(padded[max(0, start) :][:length], rate, warnings)


def _length_warnings(seconds: float) -> list[str]:
    if seconds <= LONG_PROMPT_SECONDS:
        return []
    return [
        f"the clip is long ({seconds:.0f} s without its silences), so streamed text waits for "
        "the end of each segment, and the model may skip or garble words; cut the clip and its "
        "transcript to one or two whole sentences, 3 to 10 s"
    ]


def _prompt_length(least: int) -> int:
    """The first from `least` tokens on that ends in the right part of a block."""
    block_start = math.ceil((least - _LAST_END) / _BLOCK_TOKENS) * _BLOCK_TOKENS
    return max(least, block_start + _FIRST_END)


def _speech_frames(clip: Clip) -> NDArray[np.intp]:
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
