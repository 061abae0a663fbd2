"""The file that holds one stored voice. docs/voices.md specifies it.

Every later release must read format 1. Readers ignore fields and members that they do not
know, so only a change that an old reader would misread needs a new number.
"""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from cosyvoice_vllm.core.errors import VoiceStoreError
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.voices.limits import TOKENS_PER_SECOND

FORMAT = 1
_HEADER = "voice.json"
_ARRAYS = "arrays.safetensors"
_CLIP = "clip"


class NewerFormatError(VoiceStoreError):
    """A later release wrote the file."""


@dataclass(frozen=True)
class StoredVoice:
    name: str
    voice: Voice
    model_key: str  # of the front end that made the voice's arrays
    clip: bytes | None  # the file as the user gave it; an imported voice has none


@dataclass(frozen=True)
class Header:
    info: VoiceInfo
    model_key: str
    has_clip: bool


def describe(name: str, voice: Voice, source: str, *, is_default: bool = False) -> VoiceInfo:
    seconds = len(voice.tokens) / TOKENS_PER_SECOND
    return VoiceInfo(name, source, voice.transcript, seconds, is_default, voice.warnings)


def serialize(stored: StoredVoice) -> bytes:
    voice = stored.voice
    header = {
        "format": FORMAT,
        "name": stored.name,
        "model_key": stored.model_key,
        "transcript": voice.transcript,
        "transcript_ids": voice.transcript_ids,
        "num_tokens": len(voice.tokens),
        "warnings": voice.warnings,
        "has_clip": stored.clip is not None,
    }
    arrays = {"embedding": voice.embedding, "tokens": voice.tokens, "mel": voice.mel}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header, ensure_ascii=False, indent=1))
        archive.writestr(_ARRAYS, safetensors.numpy.save(arrays))
        if stored.clip is not None:
            archive.writestr(_CLIP, stored.clip)
    return buffer.getvalue()


def read_header(path: Path, *, verify: bool = False) -> Header:
    """Read a voice's description. `verify` also compares the rest with its checksums."""
    with _open(path) as (archive, header):
        if verify:
            for name in (_ARRAYS, _CLIP) if header["has_clip"] else (_ARRAYS,):
                _member(archive, name)
        seconds = header["num_tokens"] / TOKENS_PER_SECOND
        warnings = tuple(header["warnings"])
        info = VoiceInfo(header["name"], "store", header["transcript"], seconds, False, warnings)
        return Header(info, header["model_key"], header["has_clip"])


def read_voice(path: Path) -> StoredVoice:
    with _open(path) as (archive, header):
        arrays = safetensors.numpy.load(_member(archive, _ARRAYS))
        voice = Voice(
            arrays["embedding"],
            arrays["tokens"],
            arrays["mel"],
            header["transcript"],
            tuple(header["transcript_ids"]),
            tuple(header["warnings"]),
        )
        clip = _member(archive, _CLIP) if header["has_clip"] else None
        return StoredVoice(header["name"], voice, header["model_key"], clip)


@contextmanager
def _open(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Open a file and check its header. FileNotFoundError passes: it may just have been removed."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise
    except OSError as error:
        raise VoiceStoreError(f"the voice file {path} cannot be read: {error.strerror}") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            header = json.loads(_member(archive, _HEADER))
            if header["format"] > FORMAT:
                raise NewerFormatError(
                    f"the voice file {path} has format {header['format']}, and this release "
                    f"reads up to {FORMAT}: upgrade cosyvoice-vllm"
                )
            _check_header(header)
            yield archive, header
    except NewerFormatError:
        raise
    except Exception as error:  # zipfile, json and safetensors raise a dozen kinds between them
        raise VoiceStoreError(
            f"the voice file {path} is damaged ({error}); replace or remove that voice"
        ) from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Without compression, no member is larger than the file.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)


def _check_header(header: dict[str, Any]) -> None:
    if not isinstance(header["transcript_ids"], list) or not isinstance(header["warnings"], list):
        raise ValueError("a list is missing")
    texts = [header["name"], header["model_key"], header["transcript"], *header["warnings"]]
    counts = [header["format"], header["num_tokens"], *header["transcript_ids"]]
    "".join(texts).encode()  # raises unless each is valid text
    if not all(isinstance(count, int) and count >= 0 for count in counts):
        raise ValueError("a number is negative or not whole")
