"""Joins the rows' WAV files into one recording, and times its subtitles."""

import wave
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from cosyvoice_vllm.audio import Encoder, Samples, complete_file, default_rate, from_pcm
from cosyvoice_vllm.audio.output.headers import wav_header
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.files import open_atomically

_HEADER_BYTES = 44  # WAV's whole header, and more than FLAC needs to state its length


def join(entries: Iterator[Entry], folder: Path, pause: float, path: Path) -> None:
    """One row is in memory at a time. The ending of `path` picks the encoding."""
    first, encoding = next(entries), Encoding(path.suffix[1:].lower())
    rate = first["sample_rate"]
    encoder = Encoder(encoding, rate, default_rate(encoding, rate))
    with open_atomically(path) as file:
        start = b""
        for data in _encoded(encoder, _samples(chain([first], entries), folder, pause, rate)):
            start += data[: _HEADER_BYTES - len(start)]
            file.write(data)
        file.seek(0)
        if encoding == Encoding.WAV:
            file.write(wav_header(encoder.sample_rate, 2 * encoder.num_samples))
        else:
            file.write(complete_file(start, encoding, encoder.num_samples))


def write_subtitles(entries: Iterable[Entry], pause: float, path: Path) -> None:
    """One SRT cue for each segment, with its text as the list wrote it."""
    offset, number = 0.0, 0
    with open_atomically(path) as file:
        for entry in entries:
            for segment in entry["segments"]:
                number += 1
                start, end = (_timestamp(offset + segment[name]) for name in ("start", "end"))
                words = entry["text"][segment["text_start"] : segment["text_end"]].split()
                file.write(f"{number}\n{start} --> {end}\n{' '.join(words)}\n\n".encode())
            offset += entry["seconds"] + round(pause * entry["sample_rate"]) / entry["sample_rate"]


def _samples(entries: Iterable[Entry], folder: Path, pause: float, rate: int) -> Iterator[Samples]:
    for index, entry in enumerate(entries):
        if index:
            yield np.zeros(round(pause * rate), np.float32)
        path = folder / f"{entry['id']}.wav"
        try:
            with path.open("rb") as file, wave.open(file) as audio:
                if audio.getparams()[:3] != (1, 2, rate):
                    raise wave.Error(f"it is not 16-bit mono at {rate} Hz, as the first row is")
                yield from_pcm(audio.readframes(audio.getnframes()), Encoding.PCM_S16)
        except (wave.Error, EOFError) as error:
            raise InvalidRequestError(
                f"{path} cannot be joined: {error}. Delete it, and it will be made again."
            ) from error


def _encoded(encoder: Encoder, pieces: Iterable[Samples]) -> Iterator[bytes]:
    yield from map(encoder.encode, pieces)
    yield encoder.finish()


def _timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"
