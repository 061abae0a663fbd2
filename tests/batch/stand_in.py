"""An engine that says each word as a tone, with silence around a segment and a level of its own."""

import re
import signal
import sys
import zlib
from importlib import import_module

import numpy as np
import pytest

from cosyvoice_vllm import (
    Encoding,
    Finished,
    FinishReason,
    NothingToSpeakError,
    Segment,
    Speech,
    VoiceNotFoundError,
)
from cosyvoice_vllm.audio import to_pcm
from cosyvoice_vllm.core.events import Word

RATE = 24000
WORD_SECONDS = 0.25
PITCHES = {None: 400, "low": 200, "high": 800}
_BREAK = r'<break time="(\d+)ms"/>'


class StandIn:
    """It stands where the commands would open `AsyncClient`. `|` or a break ends a segment."""

    def __init__(self):
        self.calls = []
        self.weights = "first"
        self.spoil = lambda text, speech: speech

    def __call__(self, *address, **connection):
        return self

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    async def info(self):
        pass

    async def fingerprint(self, text, voice=None, **options):
        if voice not in PITCHES:
            raise VoiceNotFoundError(f"there is no voice {voice!r}")
        return repr((self.weights, voice, text))

    async def synthesize(self, text, **options):
        self.calls.append((text, options))
        return self.spoil(text, speech_of(text, **options))

    def take_texts(self):
        texts = sorted(text for text, _ in self.calls)
        self.calls.clear()
        return texts


def speech_of(text, voice=None, seed=1, sample_rate=RATE, word_times=False, **options):
    if not re.search(r"\w", text):
        raise NothingToSpeakError
    size = round(WORD_SECONDS * sample_rate)
    wave = np.sin(2 * np.pi * PITCHES.get(voice, 300) / sample_rate * np.arange(size))
    pieces = []
    segments = []
    words = []
    position = 0
    breaks = {tag.end(): int(tag[1]) for tag in re.finditer(_BREAK, text)}
    text = re.sub(_BREAK, lambda tag: "|" * len(tag[0]), text)
    text = re.sub(r"</?sub[^>]*>|<think>.*?</think>", lambda tag: " " * len(tag[0]), text)
    for index, part in enumerate(re.finditer(r"[^|]+", text)):
        chance = zlib.crc32(part[0].strip().encode())
        tone = wave * (0.05 + chance % 7 / 20) * options.get("volume", 1)
        silence = np.zeros(round((0.15 + chance % 5 / 20) * sample_rate))
        pieces.append(np.zeros(breaks.get(part.start(), 0) * sample_rate // 1000))
        position += len(pieces[-1])
        start = position
        position += len(silence)
        spans = list(re.compile(r"[一-鿿][，。]?|[^\s一-鿿]+").finditer(text, *part.span()))
        for span in spans:
            times = {"sample_start": position, "sample_end": position + size}
            words.append(Word(text=span[0], text_start=span.start(), text_end=span.end(), **times))
            position += size
        position += len(silence)
        pieces += [silence, *[tone] * len(spans), silence]
        segments.append(_segment(index, part, start, position, 7 * len(spans) + 10))
    finished = Finished(
        reason=FinishReason.STOP,
        num_text_tokens=len(words),
        num_speech_tokens=sum(segment.num_speech_tokens for segment in segments),
        num_samples=position,
        sample_rate=sample_rate,
        encoding=Encoding.PCM_S16,
        seed=seed,
    )
    return Speech(
        data=to_pcm(np.concatenate(pieces).astype(np.float32), Encoding.PCM_S16),
        tokens=tuple(tuple(range(segment.num_speech_tokens)) for segment in segments),
        segments=tuple(segments),
        words=tuple(words) if word_times else (),
        finished=finished,
    )


def _segment(index, part, start, end, num_tokens):
    return Segment(
        index=index,
        text=part[0].strip(),
        language="en",
        text_start=part.start(),
        text_end=part.end(),
        sample_start=start,
        sample_end=end,
        num_text_tokens=1,
        num_speech_tokens=num_tokens,
        reason=FinishReason.STOP,
        interleaved=False,
    )


@pytest.fixture
def engine(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr("cosyvoice_vllm.cli.batch_run.AsyncClient", stand_in)
    return stand_in


@pytest.fixture
def command(engine, monkeypatch, tmp_path, capsys):
    """Runs a command in this process and in `tmp_path`. Gives its status and both outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            import_module(f"cosyvoice_vllm.cli.{name}").main()
        return ended.value.code, *capsys.readouterr()

    return run
