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
from cosyvoice_vllm.batch.takes import short_seed
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Output

TOKENS_SUFFIX = ".tokens.json"
_SPEAKER_OPTIONS = ("voice", "reference_audio", "reference_text")
_KEPT_CLIPS = 16


@dataclass(frozen=True)
class Job:
    row: Row
    options: dict[str, Any]
    fingerprint: str
    audio_name: str | None
    tokens_name: str | None


@dataclass
class Recipe:
    """`defaults` holds only options that were given, so that a new option changes no old row."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    output: Output = Output.AUDIO
    encoding: Encoding = Encoding.WAV
    retries: int = 2

    def __post_init__(self) -> None:
        self._clip = lru_cache(_KEPT_CLIPS)(_read_clip)
        self.job(Row(0, "", "", {}))  # refuses bad defaults before any work

    def job(self, row: Row) -> Job:
        if row.error:
            raise InvalidRequestError(row.error)
        options = self._options(row)
        # Stored in manifests: a change to what is hashed would redo every finished row.
        described = {**options, "text": row.text, "encoding": self.encoding}
        if path := options.get("reference_audio"):
            options["reference_audio"], described["reference_audio"] = self._clip(path)
        make_options(options)
        return Job(
            row=row,
            options=options,
            fingerprint=_digest(json.dumps(described, sort_keys=True).encode()),
            audio_name=None if self.output == Output.TOKENS else f"{row.id}.{self.encoding}",
            tokens_name=None if self.output == Output.AUDIO else row.id + TOKENS_SUFFIX,
        )

    def _options(self, row: Row) -> dict[str, Any]:
        options = {**self.defaults, "output": self.output}
        if "voice" in row.options or "reference_audio" in row.options:
            options = {name: options[name] for name in options.keys() - _SPEAKER_OPTIONS}
        if "seed" in options:
            options["seed"] = short_seed(options["seed"], int.from_bytes(row.id.encode()))
        return {**options, **row.options}


def _read_clip(path: Path) -> tuple[bytes, str]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidRequestError(f"The reference clip {path} is not a file.")
        data = path.read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read the clip {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InvalidRequestError(f"Cannot read the clip {path}: {error}.") from error
    return data, _digest(data)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
