"""Proofreads takes and finished rows. A segment's `proof` in the manifest keeps what was found."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.audio.clips.decoding import decode
from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.takes import Take
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.proofreading.comparison import compare
from cosyvoice_vllm.proofreading.page import Doubt
from cosyvoice_vllm.proofreading.proofreader import Proofreader, Recording
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from cosyvoice_vllm.proofreading.sounds import language_of

Record = dict[str, Any]  # a segment of an entry, or the entry of a row whose file was edited

_WRONG_WORDS = "words"  # a segment's `fault`
_SPARE_SECONDS = 600  # by which an edited file may have grown


class Judge:
    """Proofreads speech with the recogniser `model`, which hears no audio twice."""

    def __init__(self, model: str | None, device: str, retries: int) -> None:
        self._retries = retries
        self._proofreader = Proofreader(Recogniser(model, device))

    def has_work(self, entry: Entry) -> bool:
        """Whether one of the row's segments is unheard, or is wrong and has retries left."""
        return any(
            not self._is_ours(segment.get("proof"))
            or (segment["proof"]["num_wrong_words"] and len(segment["rejected"]) < self._retries)
            for segment in entry["segments"]
        )

    async def hear_take(self, take: Take, rate: int) -> Take:
        """Return the take with its proof, and with a fault if its words are wrong."""
        language = take.language or language_of(take.text)
        recording = Recording(take.text, language, from_pcm(take.pcm, Encoding.PCM_S16), rate)
        proof = await self._proof(recording, take.proof)
        return replace(take, proof=proof, fault=_fault(take.fault, proof))

    async def hear_row(self, entry: Entry, folder: Path) -> Entry:
        """Return the entry with proofs of its audio as that now is."""
        entry = deepcopy(entry)
        with suppress(InvalidRequestError):  # `doubts_of` reports a file that cannot be read
            heard = await asyncio.to_thread(_recordings, entry, folder)
            proofs = [self._proof(recording, record.get("proof")) for record, recording in heard]
            for (record, _), proof in zip(heard, await asyncio.gather(*proofs), strict=True):
                record["proof"] = proof
                if record is not entry:
                    record["fault"] = _fault(record["fault"], proof)
            entry["suspect"] = any(segment["fault"] for segment in entry["segments"])
        return entry

    async def _proof(self, recording: Recording, earlier: Any) -> Record:
        digest = hashlib.sha256(recording.samples.tobytes()).hexdigest()[:16]
        if self._is_ours(earlier) and earlier["audio"] == digest:
            return earlier
        found = await self._proofreader.check(recording)
        return {
            "model": self._proofreader.model,
            "audio": digest,
            "num_wrong_words": found.num_wrong_words if found else 0,
            "heard": found.heard if found else None,
        }

    def _is_ours(self, proof: object) -> bool:
        match proof:
            case {"model": model, "audio": str(), "num_wrong_words": int(), "heard": str() | None}:
                return model == self._proofreader.model
        return False


def doubts_of(entry: Entry, folder: Path) -> Iterator[Doubt]:
    """Yield what is doubtful in a row that has been heard."""
    whole = Doubt(entry["id"], None, str(entry.get("text", "")), "")
    if entry["status"] != "done":
        yield replace(whole, problem=f"The row has failed: {entry.get('error')}")
        return
    try:
        recordings = _recordings(entry, folder)
    except InvalidRequestError as error:
        yield replace(whole, problem=str(error))
        return
    for number, (record, recording) in enumerate(recordings, 1):
        doubt = replace(whole, recording=recording)
        if record is not entry:
            text = entry["text"][record["text_start"] : record["text_end"]]
            doubt = replace(doubt, number=number, text=text)
        heard = record.get("proof", {}).get("heard")
        if heard is not None:
            found = compare(recording.text, heard, recording.language)
            yield replace(doubt, problem=found.describe(), comparison=found)
        elif record.get("fault"):
            yield replace(doubt, problem=f"suspect ({record['fault']})")


def _fault(earlier: str | None, proof: Record) -> str | None:
    if earlier not in (None, _WRONG_WORDS):
        return earlier
    return _WRONG_WORDS if proof["num_wrong_words"] else None


def _recordings(entry: Entry, folder: Path) -> list[tuple[Record, Recording]]:
    """Cut a row's audio into segments. A file of another size stays whole: its times are wrong."""
    if results.is_silent(entry):
        return []
    if not entry.get("audio"):
        raise InvalidRequestError("The row was made without audio.")
    name = results.file_names(entry)[0]
    try:
        channels, rate, _ = decode((folder / name).read_bytes(), entry["seconds"], _SPARE_SECONDS)
    except (OSError, InvalidRequestError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidRequestError(f"{name} cannot be read: {cause}.") from error
    samples = channels.mean(axis=1).astype(np.float32)
    recordings = []
    for segment in entry["segments"]:
        language = segment.get("language") or language_of(segment["text"])
        own = samples[round(segment["start"] * rate) : round(segment["end"] * rate)]
        recordings.append((segment, Recording(segment["text"], language, own, rate)))
    if results.is_whole(entry, folder) or not recordings:
        return recordings
    text = " ".join(segment["text"] for segment in entry["segments"])
    return [(entry, replace(recordings[0][1], text=text, samples=samples))]
