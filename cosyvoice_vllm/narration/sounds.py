"""Reads a passage's segments back, each at the target loudness and without the model's silence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, frame_levels
from cosyvoice_vllm.batch.joining import read_samples
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.narration.loudness import levelled
from cosyvoice_vllm.narration.passages import Passage

MARGIN_SECONDS = 0.1  # kept on either side of the audible part, for soft onsets and decays
_AUDIBLE_BELOW_TARGET = 26  # dB


@dataclass(frozen=True)
class Sound:
    """A segment's audible part with a margin on either side, which counts towards the pause."""

    samples: Samples
    start: int  # of the audible part
    end: int
    offset: int  # of `samples` in what they were cut from

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class Recordings:
    """The speech that a run has made, looked up by passage."""

    manifest: Manifest
    rate: int
    loudness: float  # the target, in LUFS

    def entry(self, passage: Passage) -> Entry:
        entry = self.manifest.result(passage.id)
        assert entry is not None
        return entry

    def sounds(self, entry: Entry) -> Iterator[Sound]:
        """Yield a levelled and trimmed sound for each of the entry's segments."""
        samples = read_samples(entry, self.manifest.folder, self.rate)
        for segment in entry["segments"]:
            start = round(segment["start"] * self.rate)
            end = round(segment["end"] * self.rate)
            yield self.trimmed(levelled(samples[start:end], self.rate, self.loudness), start)

    def trimmed(self, samples: Samples, offset: int = 0) -> Sound:
        size = round(FRAME_SECONDS * self.rate)
        is_audible = frame_levels(samples, self.rate) > self.loudness - _AUDIBLE_BELOW_TARGET
        if not is_audible[1:2].any():
            is_audible[:1] = False  # the vocoder begins with a faint click
        frames = np.flatnonzero(is_audible)
        if not len(frames):
            return Sound(samples[:0], 0, 0, offset)
        start = int(frames[0]) * size
        end = int(frames[-1] + 1) * size
        margin = round(MARGIN_SECONDS * self.rate)
        first = max(0, start - margin)
        kept = samples[first : end + margin].copy()
        _fade_in(kept[: start - first])
        _fade_in(kept[end - first :][::-1])
        return Sound(kept, start - first, end - first, offset + first)


def _fade_in(margin: Samples) -> None:
    outer = margin[: len(margin) // 2]
    outer *= np.linspace(0, 1, len(outer), dtype=np.float32)
