"""What a row asks for once the command's own options are added."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from cosyvoice_vllm.api.calls import make_options
from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.options import Options, Output
from cosyvoice_vllm.core.seeds import derive_seed

TOKENS_SUFFIX = ".tokens.json"
_SPEAKER_OPTIONS = ("voice", "reference_audio", "reference_text")
# The engine's digest covers these by their effect.
_READ_OPTIONS = ("text", "voice", "language", "normalize", "pronunciations")
_DEFAULTS = vars(Options())
_KEPT_CLIPS = 16
_MAX_CLIP_BYTES = 64 << 20


@dataclass(frozen=True)
class Job:
    row: Row
    options: dict[str, Any]
    fingerprint: str  # of all that was asked for
    settings: str  # a digest of what the engine's own digest leaves out
    audio_name: str | None
    tokens_name: str | None

    @property
    def file_names(self) -> list[str]:
        return [name for name in (self.audio_name, self.tokens_name) if name]

    @property
    def is_divisible(self) -> bool:
        """Whether segments can be read back from the row's files, and so replaced one by one."""
        return self.audio_name is None or self.audio_name.endswith(".wav")

    def reading(self, engine_digest: str | None) -> str | None:
        """Return a digest of all that decides how a text is read, from the engine's part of it."""
        return engine_digest and _digest((self.settings + engine_digest).encode())


@dataclass
class Recipe:
    """`defaults` holds only options that were given, so that a new option changes no old row."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    output: Output = Output.AUDIO
    encoding: Encoding = Encoding.WAV
    retries: int = 2
    allows_silence: bool = False  # whether a row with nothing to speak is done, or has failed

    def __post_init__(self) -> None:
        self._clip = lru_cache(_KEPT_CLIPS)(_read_clip)
        self.job(Row("", "", "a", {}))  # refuses bad defaults before any work

    def job(self, row: Row) -> Job:
        if row.error:
            raise InvalidRequestError(row.error)
        if not (row.text or self.allows_silence):
            raise NothingToSpeakError("The row has no text, and a pause needs --join.")
        options = self._options(row)
        # Stored in manifests: a change to what is hashed would redo every finished row.
        described = {**options, "text": row.text, "encoding": self.encoding}
        described.pop("word_times", None)  # they change no sample
        if path := options.get("reference_audio"):
            options["reference_audio"], described["reference_audio"] = self._clip(path)
        make_options(options)
        settings = {
            name: value
            for name, value in described.items()
            if name not in _READ_OPTIONS and value != _DEFAULTS[name]
        }
        audio_name, tokens_name = self.file_names(row)
        return Job(
            row=row,
            options=options,
            fingerprint=_digest(json.dumps(described, sort_keys=True).encode()),
            settings=_digest(json.dumps(settings, sort_keys=True).encode()),
            audio_name=audio_name,
            tokens_name=tokens_name,
        )

    def file_names(self, row: Row) -> tuple[str | None, str | None]:
        """Return the names of the row's audio file and token file, or None where it has none."""
        audio = None if self.output == Output.TOKENS else f"{row.id}.{self.encoding}"
        tokens = None if self.output == Output.AUDIO else row.id + TOKENS_SUFFIX
        return audio, tokens

    def _options(self, row: Row) -> dict[str, Any]:
        options = {**self.defaults, "output": self.output}
        if "voice" in row.options or "reference_audio" in row.options:
            options = {name: options[name] for name in options.keys() - _SPEAKER_OPTIONS}
        if "seed" in options:
            options["seed"] = short_seed(options["seed"], int.from_bytes(row.id.encode()))
        return {**options, **row.options}


def short_seed(seed: int, *path: int) -> int:
    """Derive a seed of 32 bits, which JavaScript and spreadsheets keep exactly."""
    return derive_seed(seed, *path) % 2**32


def _read_clip(path: Path) -> tuple[bytes, str]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidRequestError(f"The reference clip {path} is not a file.")
        if path.stat().st_size > _MAX_CLIP_BYTES:
            raise InvalidRequestError(
                f"The reference clip {path} is over the limit of {_MAX_CLIP_BYTES >> 20} MiB."
            )
        data = path.read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read the clip {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InvalidRequestError(f"Cannot read the clip {path}: {error}.") from error
    return data, _digest(data)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
