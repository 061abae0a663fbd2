"""A whole utterance, collected from its events."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cosyvoice_vllm.audio.output.headers import complete_file, wav_file
from cosyvoice_vllm.audio.output.marking import marked_wav
from cosyvoice_vllm.audio.pcm import SAMPLE_BYTES, Samples, from_pcm, to_pcm
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Event,
    Finished,
    Segment,
    SpeechTokens,
    Word,
    WordTimes,
)
from cosyvoice_vllm.core.files import write_atomically


@dataclass(frozen=True, kw_only=True)
class Speech:
    data: bytes = field(repr=False)  # in `finished.encoding`
    tokens: tuple[tuple[int, ...], ...] = field(repr=False)  # by segment, if they were asked for
    segments: tuple[Segment, ...]
    finished: Finished
    words: tuple[Word, ...] = field(default=(), repr=False)  # if `word_times` was asked for

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Self:
        events = list(events)
        if not events or not isinstance(finished := events[-1], Finished):
            raise EngineError("The stream ended before the utterance was finished.")
        tokens: dict[int, list[int]] = {}
        for event in events:
            if isinstance(event, SpeechTokens):
                tokens.setdefault(event.segment, []).extend(event.tokens)
        data = b"".join(event.data for event in events if isinstance(event, AudioChunk))
        return cls(
            data=data and complete_file(data, finished.encoding, finished.num_samples),
            tokens=tuple(map(tuple, tokens.values())),
            segments=tuple(event for event in events if isinstance(event, Segment)),
            finished=finished,
            words=tuple(w for event in events if isinstance(event, WordTimes) for w in event.words),
        )

    @property
    def sample_rate(self) -> int:
        return self.finished.sample_rate

    @property
    def seconds(self) -> float:
        return self.finished.num_samples / self.sample_rate

    @property
    def samples(self) -> Samples:
        """The audio as float32 samples. The encoding must be PCM or G.711."""
        return from_pcm(self.data, self.finished.encoding)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `data`. Bare samples saved under a name ending in .wav become a 16-bit WAV file.

        A WAV file gains the label that says that its speech is synthetic.
        """
        path = Path(path)
        data = self.data
        if self.finished.encoding in SAMPLE_BYTES and path.suffix.lower() == ".wav":
            data = marked_wav(wav_file(to_pcm(self.samples, Encoding.PCM_S16), self.sample_rate))
        elif self.finished.encoding == Encoding.WAV and data:
            data = marked_wav(data)
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
