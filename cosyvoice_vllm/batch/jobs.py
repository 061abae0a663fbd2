"""Adds a command's own options to a row, and gives the result its fingerprint."""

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


@dataclass
class Recipe:
    """What a command asks for all its rows.

    `defaults` holds only options that were given, so that a new option changes no old row.
    """

    defaults: Mapping[str, Any] = field(default_factory=dict)
    output: Output = Output.AUDIO
    encoding: Encoding = Encoding.WAV
    retries: int = 2
    allows_silence: bool = False  # whether a row with nothing to speak is done, or has failed

    def __post_init__(self) -> None:
        self.read_clip = lru_cache(_KEPT_CLIPS)(_read_clip)
        self.job(Row("", "", "a", {}))  # refuses bad defaults before any work

    def job(self, row: Row) -> "Job":
        return Job(self, row)

    def file_names(self, row: Row) -> tuple[str | None, str | None]:
        """Return the names of the row's audio file and token file, or None where it has none."""
        audio = None if self.output == Output.TOKENS else f"{row.id}.{self.encoding}"
        tokens = None if self.output == Output.AUDIO else row.id + TOKENS_SUFFIX
        return audio, tokens


class Job:
    """A row with its recipe's options added. A row that cannot be spoken is refused here."""

    def __init__(self, recipe: Recipe, row: Row) -> None:
        if row.error:
            raise InvalidRequestError(row.error)
        if not (row.text or recipe.allows_silence):
            raise NothingToSpeakError("The row has no text, and a pause needs --join.")
        self.recipe = recipe
        self.row = row
        self.options = _options(recipe, row)
        # Stored in manifests: a change to what is hashed would redo every finished row.
        described = {**self.options, "text": row.text, "encoding": recipe.encoding}
        described.pop("word_times", None)  # they change no sample
        if path := self.options.get("reference_audio"):
            self.options["reference_audio"], described["reference_audio"] = recipe.read_clip(path)
        make_options(self.options)
        settings = {
            name: value
            for name, value in described.items()
            if name not in _READ_OPTIONS and value != _DEFAULTS[name]
        }
        self.fingerprint = _digest(json.dumps(described, sort_keys=True).encode())
        self._settings_digest = _digest(json.dumps(settings, sort_keys=True).encode())
        self.audio_name, self.tokens_name = recipe.file_names(row)
        self.file_names = [name for name in (self.audio_name, self.tokens_name) if name]
        # Whether segments can be read back from the row's files, and so replaced one by one.
        self.is_divisible = self.audio_name is None or recipe.encoding == Encoding.WAV

    def reading(self, engine_digest: str | None) -> str | None:
        """Return a digest of all that decides how a text is read, from the engine's part of it."""
        return engine_digest and _digest((self._settings_digest + engine_digest).encode())


def _options(recipe: Recipe, row: Row) -> dict[str, Any]:
    options = {**recipe.defaults, "output": recipe.output}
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
