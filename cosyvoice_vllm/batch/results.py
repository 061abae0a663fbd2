"""Turns a row's recording into files and a manifest entry, and those back into a recording."""

import json
import wave
from bisect import bisect_right
from dataclasses import fields
from itertools import takewhile
from pathlib import Path

from cosyvoice_vllm.audio import Encoder, complete_file, from_pcm, wav_file
from cosyvoice_vllm.audio.output.marking import content_id_of, marked_wav
from cosyvoice_vllm.batch.alignment import offset_map
from cosyvoice_vllm.batch.jobs import TOKENS_SUFFIX, Job
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.suspects import TOKENS_PER_SECOND
from cosyvoice_vllm.batch.takes import Recording, Take, delayed, worst_reason
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Word

_RECORDED = list(takewhile(lambda name: name != "pcm", (own.name for own in fields(Take))))


def encode(job: Job, recording: Recording) -> tuple[Entry, list[bytes]]:
    """Return the row's entry, and the content of each of its `file_names`.

    A row with nothing to speak has a recording without takes, and gets no files.
    """
    takes = recording.takes
    rate = recording.sample_rate
    pcm = bytearray()
    segments = []
    words = []
    end = 0.0
    for take in takes:
        pcm += bytes(2 * take.silence)
        first_sample = len(pcm) // 2
        pcm += take.pcm
        if job.audio_name:
            start = first_sample / rate
            end = start + len(take.pcm) / 2 / rate
        else:
            start = end
            end += take.num_speech_tokens / TOKENS_PER_SECOND
        record = {name: getattr(take, name) for name in _RECORDED if name != "proof" or take.proof}
        segments.append(record | _times(start, end))
        words += [delayed(word, first_sample) for word in take.words]
    pcm += bytes(2 * recording.silence)
    files = []
    if takes and job.audio_name:
        files.append(_audio_file(bytes(pcm), rate, job.recipe.encoding))
    if takes and job.tokens_name:
        files.append(json.dumps([take.tokens for take in takes]).encode() + b"\n")
    num_speech_tokens = sum(take.num_speech_tokens for take in takes)
    entry = {
        "id": job.row.id,
        "status": "done",
        "text": job.row.text,
        "audio": job.audio_name if takes else None,
        "tokens": job.tokens_name if takes else None,
        "seed": recording.seed if takes else None,
        "seconds": round(len(pcm) / 2 / rate if pcm else num_speech_tokens / TOKENS_PER_SECOND, 6),
        "sample_rate": rate if takes else None,
        "num_text_tokens": sum(take.num_text_tokens for take in takes),
        "num_speech_tokens": num_speech_tokens,
        "reason": worst_reason([take.reason for take in takes]),
        "retried": any(take.rejected for take in takes),
        "suspect": any(take.fault for take in takes),
        "warnings": recording.warnings,
        "segments": segments,
        "num_bytes": sum(map(len, files)),
        "digest": content_id_of(b"".join(files)),
    }
    if job.options.get("word_times"):
        entry["words"] = [
            vars(word) | _times(word.sample_start / rate, word.sample_end / rate) for word in words
        ]
    return entry, files


def load(entry: Entry, folder: Path, segments: range | None = None) -> Recording:
    """Read back a row whose audio is WAV. Some `segments` come without the silence around them."""
    rate = entry["sample_rate"]
    pcm = read_pcm(entry, folder, rate) if entry.get("audio") else b""
    records = entry["segments"]
    tokens = _read_tokens(entry, folder)
    words = _words_by_segment(entry)
    even_share = entry.get("num_text_tokens", 0) // len(records)  # for older manifests
    end = round(records[segments[0]]["start"] * rate) if segments else 0
    takes = []
    for index in segments or range(len(records)):
        record = {"num_text_tokens": even_share, **records[index]}
        start = round(record["start"] * rate)
        silence = start - end if pcm else 0
        end = round(record["end"] * rate)
        take = Take(
            **{name: record[name] for name in _RECORDED if name in record},
            pcm=pcm[2 * start : 2 * end],
            tokens=tokens[index],
            words=[delayed(word, -start) for word in words[index]],
            silence=silence,
            is_new=False,
        )
        takes.append(take)
    silence = 0 if segments else max(0, len(pcm) // 2 - end)
    return Recording(takes, silence, rate, entry["seed"], entry.get("warnings", ()))


def read_files(entry: Entry, folder: Path) -> list[bytes]:
    """Return the content of each of the entry's `file_names`."""
    return [(folder / name).read_bytes() for name in file_names(entry)]


def read_pcm(entry: Entry, folder: Path, rate: int) -> bytes:
    """Return the 16-bit samples of a row's WAV file."""
    path = folder / f"{entry['id']}.wav"
    try:
        with path.open("rb") as file, wave.open(file) as audio:
            if audio.getparams()[:3] != (1, 2, rate):
                raise wave.Error(f"it is not 16-bit mono at {rate} Hz")
            return audio.readframes(audio.getnframes())
    except (wave.Error, EOFError) as error:
        raise InvalidRequestError(
            f"{path} cannot be used: {error}. Delete it, and it will be made again."
        ) from error


def is_silent(entry: Entry) -> bool:
    return entry["num_bytes"] == 0


def renamed(entry: Entry, row_id: str) -> Entry:
    """Return the entry for the same files under another id."""
    audio = entry.get("audio") and row_id + Path(entry["audio"]).suffix
    tokens = entry.get("tokens") and row_id + TOKENS_SUFFIX
    own = {name: value for name, value in entry.items() if name != "row"}
    return own | {"id": row_id, "audio": audio, "tokens": tokens}


def file_names(entry: Entry) -> list[str]:
    """Return the names of a row's files. They follow from its id, so none leaves the folder."""
    own = renamed(entry, entry["id"])
    return [name for name in (own["audio"], own["tokens"]) if name]


def is_whole(entry: Entry, folder: Path) -> bool:
    """Whether the entry's files are there, at the size that it records."""
    try:
        sizes = [(folder / name).stat().st_size for name in file_names(entry)]
    except FileNotFoundError:
        return False
    return sum(sizes) == entry["num_bytes"]


def is_untouched(entry: Entry, folder: Path) -> bool:
    """Whether the files' content is as it was written. Earlier releases recorded only the size."""
    if not is_whole(entry, folder):
        return False
    return entry.get("digest") in (None, content_id_of(b"".join(read_files(entry, folder))))


def is_same_reading(entry: Entry, job: Job, reading: str | None) -> bool:
    """Whether the job is read as the entry was. Without the engine's digests, requests decide."""
    if reading and entry.get("reading"):
        return entry["reading"] == reading
    return entry["fingerprint"] == job.fingerprint


def lacks_words(entry: Entry, job: Job) -> bool:
    has_words = "words" in entry and entry["text"] == job.row.text
    return bool(job.options.get("word_times")) and not has_words


def brought_up_to_date(entry: Entry, job: Job, reading: str | None) -> Entry | None:
    """Return the entry in the job's own spelling, or None if the job needs other speech."""
    if not is_same_reading(entry, job, reading) or lacks_words(entry, job):
        return None
    entry = entry | {"fingerprint": job.fingerprint} | ({"reading": reading} if reading else {})
    if entry["text"] != job.row.text:
        moved = offset_map(entry["text"], job.row.text)
        spans = [moved(segment["text_start"], segment["text_end"]) for segment in entry["segments"]]
        entry["text"] = job.row.text
        entry["segments"] = [
            segment | {"text_start": start, "text_end": end}
            for segment, (start, end) in zip(entry["segments"], spans, strict=True)
        ]
        entry.pop("words", None)
    return entry


def _read_tokens(entry: Entry, folder: Path) -> list[list[int]]:
    if not entry.get("tokens"):
        return [[] for _ in entry["segments"]]
    path = folder / file_names(entry)[-1]
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidRequestError(
            f"{path} is damaged. Delete it, and it will be made again."
        ) from error


def _words_by_segment(entry: Entry) -> list[list[Word]]:
    """Return the timed words of each of a row's segments."""
    ends = [segment["text_end"] for segment in entry["segments"][:-1]]
    groups: list[list[Word]] = [[] for _ in entry["segments"]]
    for record in entry.get("words", []):
        word = Word(**{own.name: record[own.name] for own in fields(Word)})
        groups[bisect_right(ends, word.text_start)].append(word)
    return groups


def _audio_file(pcm: bytes, rate: int, encoding: Encoding) -> bytes:
    if encoding == Encoding.WAV:
        return marked_wav(wav_file(pcm, rate))
    encoder = Encoder(encoding, rate, rate, content_id_of(pcm))
    data = encoder.encode(from_pcm(pcm, Encoding.PCM_S16)) + encoder.finish()
    return complete_file(data, encoding, encoder.num_samples)


def _times(start: float, end: float) -> dict[str, float]:
    return {"start": round(start, 6), "end": round(end, 6)}
