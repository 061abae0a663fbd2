"""Checks segments of speech against their texts, many at a time."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.proofreading.comparison import Comparison, compare, find_doubtful
from cosyvoice_vllm.proofreading.recogniser import Recogniser

_PACK_SECONDS = 28  # Whisper tends to drop what lies at the very end of its 30
_GAP_SECONDS = 0.4
_MAX_SEGMENTS_AT_ONCE = 96


@dataclass(frozen=True, eq=False)
class Recording:
    """One segment's audio, and the text that the model was given for it."""

    text: str
    language: str
    samples: Samples
    rate: int


class Proofreader:
    """Hears segments with a recogniser, and returns the differences from their texts.

    Whisper takes as long for one second as for thirty. So several segments are first heard in a
    row, and only those in or next to which something differs are heard again, each by itself.
    """

    def __init__(self, recogniser: Recogniser) -> None:
        self.model = recogniser.model
        self._recogniser = recogniser
        self._waiting: list[Recording] = []
        self._finished: dict[Recording, Comparison | None] = {}
        self._turn = asyncio.Lock()

    async def check(self, recording: Recording) -> Comparison | None:
        """Check one segment on another thread, together with the others that are waiting."""
        self._waiting.append(recording)
        async with self._turn:
            while recording not in self._finished:
                await asyncio.sleep(0)  # lets segments that are ready at the same moment join
                batch = self._waiting[:_MAX_SEGMENTS_AT_ONCE]
                results = await asyncio.to_thread(self.check_all, batch)
                self._finished.update(zip(batch, results, strict=True))
                del self._waiting[: len(batch)]
        return self._finished.pop(recording)

    def check_all(self, recordings: Sequence[Recording]) -> list[Comparison | None]:
        """Return the comparison of each segment that differs from its text, and None for others."""
        found: dict[Recording, Comparison] = {}
        for language, rate in {(each.language, each.rate) for each in recordings}:
            alike = [each for each in recordings if (each.language, each.rate) == (language, rate)]
            doubtful = self._screen(alike, language, rate)
            audio = [recording.samples for recording in doubtful]
            transcripts = self._recogniser.transcribe(audio, rate, language)
            for recording, transcript in zip(doubtful, transcripts, strict=True):
                comparison = compare(recording.text, transcript, language)
                if comparison.differences:
                    found[recording] = comparison
        return [found.get(recording) for recording in recordings]

    def _screen(self, recordings: list[Recording], language: str, rate: int) -> list[Recording]:
        """Return the segments that have to be heard by themselves."""
        packs = list(in_packs(recordings))
        doubtful = [pack[0] for pack in packs if len(pack) == 1]
        packs = [pack for pack in packs if len(pack) > 1]
        transcripts = self._recogniser.transcribe([joined(pack) for pack in packs], rate, language)
        for pack, transcript in zip(packs, transcripts, strict=True):
            doubts = find_doubtful([recording.text for recording in pack], transcript, language)
            doubtful += [each for each, doubt in zip(pack, doubts, strict=True) if doubt]
        return doubtful


def in_packs(recordings: Sequence[Recording]) -> Iterator[list[Recording]]:
    """Group neighbouring segments so that each group fits into one of Whisper's windows."""
    pack: list[Recording] = []
    total = 0.0
    for recording in recordings:
        seconds = len(recording.samples) / recording.rate + _GAP_SECONDS
        if pack and total + seconds > _PACK_SECONDS:
            yield pack
            pack = []
            total = 0.0
        pack.append(recording)
        total += seconds
    if pack:
        yield pack


def joined(pack: Sequence[Recording]) -> Samples:
    """The segments' audio in a row, with a pause after each."""
    gap = np.zeros(round(_GAP_SECONDS * pack[0].rate), np.float32)
    return np.concatenate([part for recording in pack for part in (recording.samples, gap)])
