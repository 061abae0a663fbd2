"""Writes a spoken row's files, describes them for the manifest, and judges such a description."""

import json
from pathlib import Path
from typing import Any

from cosyvoice_vllm.audio import Encoder, complete_file, from_pcm, wav_file
from cosyvoice_vllm.batch.alignment import offset_map
from cosyvoice_vllm.batch.jobs import Job
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.suspects import TOKENS_PER_SECOND
from cosyvoice_vllm.batch.takes import Part, worst_reason
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.events import Finished
from cosyvoice_vllm.core.files import write_atomically


def save(
    job: Job, parts: list[Part], finished: Finished, folder: Path, encoding: Encoding
) -> Entry:
    rate = finished.sample_rate
    pcm, starts = _joined(parts, finished.num_samples)
    files = {}
    if job.audio_name:
        files[job.audio_name] = _audio_file(pcm, rate, encoding)
    if job.tokens_name:
        files[job.tokens_name] = json.dumps([part.kept.tokens for part in parts]).encode() + b"\n"
    for name, data in files.items():
        write_atomically(folder / name, data)
    entry = _describe(job, parts, starts, rate)
    seconds = len(pcm) / 2 / rate or entry["num_speech_tokens"] / TOKENS_PER_SECOND
    return entry | {
        "audio": job.audio_name,
        "tokens": job.tokens_name,
        "seed": finished.seed,
        "seconds": round(seconds, 6),
        "sample_rate": rate,
        "num_text_tokens": finished.num_text_tokens,
        "warnings": finished.warnings,
        "num_bytes": sum(map(len, files.values())),
    }


def silence(job: Job) -> Entry:
    """The entry of a row with nothing to speak, which has no files."""
    return _describe(job, [], [], 0)


def is_silent(entry: Entry) -> bool:
    return entry["num_bytes"] == 0


def has_files(entry: Entry, job: Job, folder: Path) -> bool:
    """Whether the job's files are there, at the size that `entry` records."""
    try:
        names = filter(None, (job.audio_name, job.tokens_name))
        return sum((folder / name).stat().st_size for name in names) == entry["num_bytes"]
    except FileNotFoundError:
        return False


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


def _joined(parts: list[Part], num_samples: int) -> tuple[bytes, list[int]]:
    """The kept takes with the text's own breaks around them, and the first sample of each."""
    pcm = bytearray()
    starts = []
    end = 0
    for part in parts:
        pcm += bytes(2 * (part.segment.sample_start - end))
        starts.append(len(pcm) // 2)
        pcm += part.kept.pcm
        end = part.segment.sample_end
    return bytes(pcm + bytes(2 * (num_samples - end))), starts


def _audio_file(pcm: bytes, rate: int, encoding: Encoding) -> bytes:
    if encoding == Encoding.WAV:
        return wav_file(pcm, rate)
    encoder = Encoder(encoding, rate, rate)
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
        "num_text_tokens": 0,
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
                "text": part.segment.text,
                "text_start": part.segment.text_start,
                "text_end": part.segment.text_end,
                "start": round(start, 6),
                "end": round(end, 6),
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
