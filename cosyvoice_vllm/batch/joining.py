"""Joins the rows' WAV files into one recording, and times its subtitles."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cosyvoice_vllm.audio import Encoder, Samples, complete_file, default_rate, from_pcm
from cosyvoice_vllm.audio.output.headers import wav_header
from cosyvoice_vllm.audio.output.marking import content_id_of, mark_wav
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.outputs import Place
from cosyvoice_vllm.batch.results import is_silent, read_pcm
from cosyvoice_vllm.batch.rows import Rows
from cosyvoice_vllm.batch.subtitle_files import open_subtitles, shown
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.files import open_atomically, remove_unfinished

_HEADER_BYTES = 44  # WAV's whole header, and more than FLAC needs to state its length


def join(rows: Rows, manifest: Manifest, pause: float, path: Path) -> list[Place]:
    """Write the rows as one recording, and return where each segment lies in it.

    One row is in memory at a time. The ending of `path` picks the encoding.
    """
    encoding = Encoding(path.suffix[1:].lower())
    rate = rate_of(rows, manifest)
    content_id = content_id_of_rows(filter(None, (manifest.result(row.id) for row in rows)))
    encoder = Encoder(encoding, rate, default_rate(encoding, rate), content_id)
    places = []
    offset = 0.0
    with open_atomically(path) as file:
        for number, row in enumerate(rows, 1):
            entry = manifest.result(row.id)
            assert entry is not None  # a list with a failed row is not joined
            for index, own in enumerate(entry["segments"]):
                places.append(Place.of(entry, index, offset + own["start"], offset + own["end"]))
            # The last row has no pause after it, unless it asks for one or is one.
            usual = pause if number < len(rows) or is_silent(entry) else 0
            seconds = usual if row.pause is None else row.pause
            silence = np.zeros(round(seconds * rate), np.float32)
            for samples in (read_samples(entry, manifest.folder, rate), silence):
                file.write(encoder.encode(samples))
                offset += len(samples) / rate
        file.write(encoder.finish())
        file.seek(0)
        start = file.read(_HEADER_BYTES)
        file.seek(0)
        if encoding == Encoding.WAV:
            file.write(wav_header(encoder.sample_rate, 2 * encoder.num_samples))
            mark_wav(file, content_id)
        else:
            file.write(complete_file(start, encoding, encoder.num_samples))
    return places


def write_subtitles(places: Iterable[Place], path: Path) -> None:
    """Write one cue for each segment, with its text as the list wrote it."""
    remove_unfinished(path.parent)
    with open_subtitles(path) as subtitles:
        for place in places:
            if words := shown(place.text).split():
                subtitles.add(place.start, place.end, " ".join(words))


def content_id_of_rows(entries: Iterable[Entry]) -> str:
    """Return the identifier of a recording of these rows, which changes with any of their takes."""
    content_id = ""
    for entry in entries:
        seeds = [segment["seed"] for segment in entry["segments"]]
        content_id = content_id_of(f"{content_id}{entry['fingerprint']}{seeds}".encode())
    return content_id


def rate_of(rows: Rows, manifest: Manifest) -> int:
    """Return the sample rate of the first row that has audio."""
    for row in rows:
        if (entry := manifest.result(row.id)) and entry["sample_rate"]:
            return entry["sample_rate"]
    raise NothingToSpeakError(f"{rows.path} holds nothing to speak.")


def read_samples(entry: Entry, folder: Path, rate: int) -> Samples:
    if is_silent(entry):
        return np.zeros(0, np.float32)
    return from_pcm(read_pcm(entry, folder, rate), Encoding.PCM_S16)
