"""Reads the speech back as levelled sounds without the model's silence, and mixes them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, frame_levels
from cosyvoice_vllm.batch.joining import content_id_of_rows, read_samples
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.outputs import Outputs, Place
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.narration.audio_files import AudioFile, AudioTarget
from cosyvoice_vllm.narration.loudness import levelled, limited
from cosyvoice_vllm.narration.passages import Passage

_MARGIN_SECONDS = 0.1  # kept on either side of the audible part, for soft onsets and decays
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
    source: str  # the input's file name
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
        """Cut samples down to their audible part and its margins, which fade in and out."""
        size = round(FRAME_SECONDS * self.rate)
        is_audible = frame_levels(samples, self.rate) > self.loudness - _AUDIBLE_BELOW_TARGET
        if not is_audible[1:2].any():
            is_audible[:1] = False  # the vocoder begins with a faint click
        frames = np.flatnonzero(is_audible)
        if not len(frames):
            return Sound(samples[:0], 0, 0, offset)
        start = int(frames[0]) * size
        end = int(frames[-1] + 1) * size
        margin = round(_MARGIN_SECONDS * self.rate)
        first = max(0, start - margin)
        kept = samples[first : end + margin].copy()
        _fade_in(kept[: start - first])
        _fade_in(kept[end - first :][::-1])
        return Sound(kept, start - first, end - first, offset + first)

    @contextmanager
    def writing(
        self, target: AudioTarget, passages: Iterable[Passage], chapter: int | None = None
    ) -> Iterator[tuple[AudioFile, list[Place]]]:
        """Open a file for these passages, and the list of where each segment lies in it.

        The file appears whole or not at all, and the work folder remembers it with that list.
        """
        content_id = content_id_of_rows(map(self.entry, passages))
        with (
            Outputs(self.manifest.folder).writing(target.path, self.source, chapter) as places,
            open_atomically(target.path) as file,
            target.open(file, self.rate, content_id) as audio,
        ):
            yield audio, places
            audio.finish()


class Mixer:
    """Lays sounds on a timeline, and passes on what no later sound can change.

    Positions count samples. Sounds come in their order, and may overlap.
    """

    def __init__(self, write: Callable[[Samples], None], rate: int) -> None:
        self._write = write
        self._rate = rate
        self._num_written = 0
        self._held: Samples = np.zeros(0, np.float32)

    def add(self, sound: Sound, position: int) -> None:
        """Mix a sound in, so that its audible part begins at `position`."""
        first = position - sound.start
        self._write_until(first)
        samples = sound.samples[self._num_written - first :]
        mixed = np.zeros(max(len(samples), len(self._held)), np.float32)
        mixed[: len(self._held)] = self._held
        mixed[: len(samples)] += samples
        self._held = limited(mixed, self._rate)

    def finish(self, least_length: int) -> int:
        """Pass on the rest, with silence up to `least_length`, and return the whole length."""
        self._write_until(max(least_length, self._num_written + len(self._held)))
        return self._num_written

    def _write_until(self, position: int) -> None:
        while (missing := min(position - self._num_written, 10 * self._rate)) > 0:
            piece = self._held[:missing] if len(self._held) else np.zeros(missing, np.float32)
            self._held = self._held[missing:]
            self._write(piece)
            self._num_written += len(piece)


def _fade_in(margin: Samples) -> None:
    outer = margin[: len(margin) // 2]
    outer *= np.linspace(0, 1, len(outer), dtype=np.float32)
