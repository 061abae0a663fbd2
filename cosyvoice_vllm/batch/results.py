"""Turns a row's recording into files and a manifest entry, and those back into a recording."""

import json
import wave
from bisect import bisect_right
from pathlib import Path
from typing import Any

from cosyvoice_vllm.audio import Encoder, complete_file, from_pcm, wav_file
from cosyvoice_vllm.audio.output.marking import content_id_of, marked_wav
from cosyvoice_vllm.batch.alignment import offset_map
from cosyvoice_vllm.batch.jobs import TOKENS_SUFFIX, Job
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.suspects import TOKENS_PER_SECOND
from cosyvoice_vllm.batch.takes import Part, Recording, Take, opening_of, worst_reason
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import FinishReason, Word


def encode(job: Job, recording: Recording, encoding: Encoding) -> tuple[Entry, list[bytes]]:
    """Return the row's entry, and the content of each of its `file_names`."""
    parts = recording.parts
    rate = recording.sample_rate
    pcm, starts = _joined(recording)
    files = []
    if job.audio_name:
        files.append(_audio_file(pcm, rate, encoding))
    if job.tokens_name:
        files.append(json.dumps([part.kept.tokens for part in parts]).encode() + b"\n")
    entry = _describe(job, parts, starts, rate)
    seconds = len(pcm) / 2 / rate or entry["num_speech_tokens"] / TOKENS_PER_SECOND
    entry |= {
        "audio": job.audio_name,
        "tokens": job.tokens_name,
        "seed": recording.seed,
        "seconds": round(seconds, 6),
        "sample_rate": rate,
        "warnings": recording.warnings,
        "num_bytes": sum(map(len, files)),
    }
    return entry, files


def load(entry: Entry, folder: Path, segments: range | None = None) -> Recording:
    """Read back a row whose audio is WAV. Some `segments` come without the silence around them."""
    rate = entry["sample_rate"]
    pcm = read_pcm(entry, folder, rate) if entry.get("audio") else b""
    records = entry["segments"]
    tokens = _read_tokens(entry, folder)
    words = _words_by_segment(entry)
    end = round(records[segments[0]]["start"] * rate) if segments else 0
    parts = []
    for index in segments or range(len(records)):
        record = records[index]
        start = round(record["start"] * rate)
        silence = start - end if pcm else 0
        end = round(record["end"] * rate)
        kept = Take(
            seed=record["seed"],
            pcm=pcm[2 * start : 2 * end],
            tokens=tuple(tokens[index]),
            num_speech_tokens=record["num_speech_tokens"],
            reason=FinishReason(record["reason"]),
            words=tuple(_word(word, start) for word in words[index]),
            fault=record["fault"],
            record=record,
        )
        rejected = [Take(take["seed"], fault=take["fault"]) for take in record["rejected"]]
        even_share = entry.get("num_text_tokens", 0) // len(records)
        part = Part(
            text=record["text"],
            text_start=record["text_start"],
            text_end=record["text_end"],
            language=record.get("language"),
            voice=record.get("voice", ""),
            opening=opening_of(entry["text"], records[0]["text_start"]),
            num_text_tokens=record.get("num_text_tokens", even_share),
            silence=silence,
            takes=[*rejected, kept],
            kept=kept,
        )
        parts.append(part)
    silence = 0 if segments else max(0, len(pcm) // 2 - end)
    return Recording(parts, silence, rate, entry["seed"], tuple(entry.get("warnings", ())))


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


def silence(job: Job) -> Entry:
    """Return the entry of a row with nothing to speak, which has no files."""
    return _describe(job, [], [], 0)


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


def is_same_reading(entry: Entry, job: Job, reading: str | None) -> bool:
    """Without a digest from the engine, then or now, only what was asked for can be compared."""
    if reading and entry.get("reading"):
        return entry["reading"] == reading
    return entry["fingerprint"] == job.fingerprint


def lacks_words(entry: Entry, job: Job) -> bool:
    has_words = "words" in entry and entry["text"] == job.row.text
    return bool(job.options.get("word_times")) and not has_words


def brought_up_to_date(entry: Entry, job: Job, reading: str | None) -> Entry:
    """The entry for the same files, of a job that may be written otherwise."""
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


def _joined(recording: Recording) -> tuple[bytes, list[int]]:
    """The kept takes with the text's own breaks around them, and the first sample of each."""
    pcm = bytearray()
    starts = []
    for part in recording.parts:
        pcm += bytes(2 * part.silence)
        starts.append(len(pcm) // 2)
        pcm += part.kept.pcm
    return bytes(pcm + bytes(2 * recording.silence)), starts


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


def _words_by_segment(entry: Entry) -> list[list[dict[str, Any]]]:
    ends = [segment["text_end"] for segment in entry["segments"][:-1]]
    groups: list[list[dict[str, Any]]] = [[] for _ in entry["segments"]]
    for word in entry.get("words", []):
        groups[bisect_right(ends, word["text_start"])].append(word)
    return groups


def _word(record: dict[str, Any], first_sample: int) -> Word:
    return Word(
        text=record["text"],
        text_start=record["text_start"],
        text_end=record["text_end"],
        sample_start=record["sample_start"] - first_sample,
        sample_end=record["sample_end"] - first_sample,
        is_estimate=record["is_estimate"],
    )


def _audio_file(pcm: bytes, rate: int, encoding: Encoding) -> bytes:
    if encoding == Encoding.WAV:
        return marked_wav(wav_file(pcm, rate))
    encoder = Encoder(encoding, rate, rate, content_id_of(pcm))
    data = encoder.encode(from_pcm(pcm, Encoding.PCM_S16)) + encoder.finish()
    return complete_file(data, encoding, encoder.num_samples)


def _describe(job: Job, parts: list[Part], starts: list[int], rate: int) -> Entry:
    kept = [part.kept for part in parts]
    entry = {
        "id": job.row.id,
        "status": "done",
        "text": job.row.text,
        "audio": None,
        "tokens": None,
        "seed": None,
        "seconds": 0.0,
        "sample_rate": None,
        "num_text_tokens": sum(part.num_text_tokens for part in parts),
        "num_speech_tokens": sum(take.num_speech_tokens for take in kept),
        "reason": worst_reason([take.reason for take in kept]),
        "retried": any(len(part.takes) > 1 for part in parts),
        "suspect": any(take.fault for take in kept),
        "warnings": [],
        "segments": _describe_segments(job, parts, starts, rate),
        "fingerprint": job.fingerprint,
        "num_bytes": 0,
    }
    if job.options.get("word_times"):
        entry["words"] = _describe_words(parts, starts, rate)
    return entry


def _describe_segments(
    job: Job, parts: list[Part], starts: list[int], rate: int
) -> list[dict[str, Any]]:
    described = []
    end = 0.0
    for part, first_sample in zip(parts, starts, strict=True):
        kept = part.kept
        if job.audio_name:
            start = first_sample / rate
            end = start + len(kept.pcm) / 2 / rate
        else:
            start = end
            end += kept.num_speech_tokens / TOKENS_PER_SECOND
        rejected = [take for take in part.takes if take is not kept]
        described.append(
            {
                **kept.record,
                **({"proof": kept.proof} if kept.proof else {}),
                "text": part.text,
                "text_start": part.text_start,
                "text_end": part.text_end,
                "language": part.language,
                "voice": part.voice,
                "start": round(start, 6),
                "end": round(end, 6),
                "num_text_tokens": part.num_text_tokens,
                "num_speech_tokens": kept.num_speech_tokens,
                "reason": kept.reason,
                "seed": kept.seed,
                "fault": kept.fault,
                "rejected": [{"seed": take.seed, "fault": take.fault} for take in rejected],
            }
        )
    return described


def _describe_words(parts: list[Part], starts: list[int], rate: int) -> list[dict[str, Any]]:
    return [
        {
            "text": word.text,
            "text_start": word.text_start,
            "text_end": word.text_end,
            "sample_start": start + word.sample_start,
            "sample_end": start + word.sample_end,
            "start": round((start + word.sample_start) / rate, 6),
            "end": round((start + word.sample_end) / rate, 6),
            "is_estimate": word.is_estimate,
        }
        for part, start in zip(parts, starts, strict=True)
        for word in part.kept.words
    ]
