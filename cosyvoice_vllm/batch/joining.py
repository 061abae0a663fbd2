"""Joins the rows' WAV files into one recording, and times its subtitles."""

import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cosyvoice_vllm.audio import Encoder, Samples, complete_file, default_rate, from_pcm
from cosyvoice_vllm.audio.output.headers import wav_header
from cosyvoice_vllm.batch.checked_list import Rows
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.results import is_silent
from cosyvoice_vllm.batch.subtitle_files import open_subtitles
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.files import open_atomically

_HEADER_BYTES = 44  # WAV's whole header, and more than FLAC needs to state its length


def join(rows: Rows, manifest: Manifest, pause: float, path: Path) -> None:
    """One row is in memory at a time. The ending of `path` picks the encoding."""
    encoding = Encoding(path.suffix[1:].lower())
    rate = rate_of(rows, manifest)
    encoder = Encoder(encoding, rate, default_rate(encoding, rate))
    with open_atomically(path) as file:
        start = b""
        for data in _encoded(encoder, _samples(rows, manifest, pause, rate)):
            start += data[: _HEADER_BYTES - len(start)]
            file.write(data)
        file.seek(0)
        if encoding == Encoding.WAV:
            file.write(wav_header(encoder.sample_rate, 2 * encoder.num_samples))
        else:
            file.write(complete_file(start, encoding, encoder.num_samples))


def write_subtitles(rows: Rows, manifest: Manifest, pause: float, path: Path) -> None:
    """One cue for each segment, with its text as the list wrote it."""
    rate = rate_of(rows, manifest)
    offset = 0.0
    with open_subtitles(path) as subtitles:
        for entry, seconds in _with_pauses(rows, manifest, pause):
            for segment in entry["segments"]:
                words = entry["text"][segment["text_start"] : segment["text_end"]].split()
                subtitles.add(offset + segment["start"], offset + segment["end"], " ".join(words))
            offset += entry["seconds"] + round(seconds * rate) / rate


def rate_of(rows: Rows, manifest: Manifest) -> int:
    """The sample rate of the first row that has audio."""
    for row in rows:
        if (entry := manifest.result(row.id)) and entry["sample_rate"]:
            return entry["sample_rate"]
    raise NothingToSpeakError(f"{rows.path} holds nothing to speak.")


def read_samples(entry: Entry, folder: Path, rate: int) -> Samples:
    if is_silent(entry):
        return np.zeros(0, np.float32)
    path = folder / f"{entry['id']}.wav"
    try:
        with path.open("rb") as file, wave.open(file) as audio:
            if audio.getparams()[:3] != (1, 2, rate):
                raise wave.Error(f"it is not 16-bit mono at {rate} Hz, as the first row is")
            return from_pcm(audio.readframes(audio.getnframes()), Encoding.PCM_S16)
    except (wave.Error, EOFError) as error:
        raise InvalidRequestError(
            f"{path} cannot be joined: {error}. Delete it, and it will be made again."
        ) from error


def _with_pauses(rows: Rows, manifest: Manifest, pause: float) -> Iterator[tuple[Entry, float]]:
    """Each entry, and the seconds after it. The last has none, unless it asks or is a pause."""
    for number, row in enumerate(rows, 1):
        if entry := manifest.result(row.id):
            usual = pause if number < len(rows) or is_silent(entry) else 0
            yield entry, usual if row.pause is None else row.pause


def _samples(rows: Rows, manifest: Manifest, pause: float, rate: int) -> Iterator[Samples]:
    for entry, seconds in _with_pauses(rows, manifest, pause):
        yield read_samples(entry, manifest.folder, rate)
        yield np.zeros(round(seconds * rate), np.float32)


def _encoded(encoder: Encoder, pieces: Iterable[Samples]) -> Iterator[bytes]:
    yield from map(encoder.encode, pieces)
    yield encoder.finish()
