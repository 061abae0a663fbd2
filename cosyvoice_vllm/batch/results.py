"""Writes a spoken row's files, and describes them for the manifest."""

import json
from pathlib import Path
from typing import Any

from cosyvoice_vllm.audio import Encoder, complete_file, from_pcm, wav_file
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
    kept, files = [part.kept for part in parts], {}
    if job.audio_name:
        pcm = b"".join(take.pcm for take in kept)
        files[job.audio_name] = _audio_file(pcm, finished.sample_rate, encoding)
    if job.tokens_name:
        files[job.tokens_name] = json.dumps([take.tokens for take in kept]).encode() + b"\n"
    for name, data in files.items():
        write_atomically(folder / name, data)
    segments = _describe_segments(job, parts, finished.sample_rate)
    return {
        "id": job.row.id,
        "status": "done",
        "text": job.row.text,
        "audio": job.audio_name,
        "tokens": job.tokens_name,
        "seed": finished.seed,
        "seconds": segments[-1]["end"],
        "sample_rate": finished.sample_rate,
        "num_text_tokens": finished.num_text_tokens,
        "num_speech_tokens": sum(take.num_speech_tokens for take in kept),
        "reason": worst_reason([take.reason for take in kept]),
        "retried": any(len(part.takes) > 1 for part in parts),
        "suspect": any(take.fault for take in kept),
        "warnings": finished.warnings,
        "segments": segments,
        "fingerprint": job.fingerprint,
        "num_bytes": sum(map(len, files.values())),
    }


def is_intact(entry: Entry, job: Job, folder: Path) -> bool:
    """Whether `entry` is the result of this very job, and its files are still there."""
    if entry.get("fingerprint") != job.fingerprint:
        return False
    try:
        names = filter(None, (job.audio_name, job.tokens_name))
        return sum((folder / name).stat().st_size for name in names) == entry.get("num_bytes")
    except FileNotFoundError:
        return False


def _audio_file(pcm: bytes, rate: int, encoding: Encoding) -> bytes:
    if encoding == Encoding.WAV:
        return wav_file(pcm, rate)
    encoder = Encoder(encoding, rate, rate)
    data = encoder.encode(from_pcm(pcm, Encoding.PCM_S16)) + encoder.finish()
    return complete_file(data, encoding, encoder.num_samples)


def _describe_segments(job: Job, parts: list[Part], rate: int) -> list[dict[str, Any]]:
    described, position = [], 0.0
    for part in parts:
        kept, start = part.kept, position
        if job.audio_name:
            position += len(kept.pcm) / 2 / rate
        else:
            position += kept.num_speech_tokens / TOKENS_PER_SECOND
        rejected = [take for take in part.takes if take is not kept]
        described.append(
            {
                "text": part.segment.text,
                "text_start": part.segment.text_start,
                "text_end": part.segment.text_end,
                "start": round(start, 6),
                "end": round(position, 6),
                "num_speech_tokens": kept.num_speech_tokens,
                "reason": kept.reason,
                "seed": kept.seed,
                "fault": kept.fault,
                "rejected": [{"seed": take.seed, "fault": take.fault} for take in rejected],
            }
        )
    return described
