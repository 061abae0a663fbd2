"""One row of a list, from the named values that every input format comes down to."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cosyvoice_vllm.api.calls import make_options
from cosyvoice_vllm.core.errors import InvalidRequestError

MAX_PAUSE_SECONDS = 60
_OPTIONS = ("voice", "reference_audio", "reference_text", "instruction", "language")
_NUMBERS = ("speed", "volume", "seed", "pause")
_COLUMNS = {name: name for name in ("id", "text", *_OPTIONS, *_NUMBERS)} | {
    "key": "id",
    "prompt_wav": "reference_audio",
    "prompt_text": "reference_text",
    "lang": "language",
}
_BY_LETTERS = {name.replace("_", ""): column for name, column in _COLUMNS.items()}
_NO_NUMBER = ("", "-", "n/a", "#n/a", "na", "nan", "none", "null")
_MAX_ID_BYTES = 200  # a file name has 255
_NOT_IN_FILE_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f]|^\.')


@dataclass(frozen=True)
class Record:
    """What a format's reader found, starting on `line`."""

    line: int
    values: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None
    unused: str = ""  # the words in a table's other columns


@dataclass(frozen=True)
class Row:
    place: str  # for messages, such as "line 3"
    id: str
    text: str
    options: Mapping[str, Any]  # only those given; `reference_audio` is a path
    error: str | None = None
    pause: float | None = None  # seconds after it, where rows are joined


def column_of(name: str) -> str | None:
    """Case, spaces and punctuation do not count, so `Reference Audio` names a column."""
    return _BY_LETTERS.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold())


def make_row(record: Record, number: int, folder: Path) -> Row:
    """`number` counts the rows from 1. Relative paths start from `folder`."""
    values = {
        name: value.strip().replace("\xa0", " ")
        for name, value in record.values.items()
        if value.strip()
    }
    row_id = values.pop("id", f"{number:06d}")
    text = values.pop("text", "")
    place = f"line {record.line}"
    try:
        if record.error:
            raise InvalidRequestError(record.error)
        _check_id(row_id)
        options = _options(values, folder)
        pause = options.pop("pause", None)
        if not text and pause is None:
            raise InvalidRequestError("The row has no text.")
        return Row(place, row_id, text, options, pause=pause)
    except InvalidRequestError as error:
        return Row(place, row_id, text, {}, str(error))


def _options(values: Mapping[str, str], folder: Path) -> dict[str, Any]:
    options: dict[str, Any] = dict(values)
    if path := values.get("reference_audio"):
        if "\0" in path:
            raise InvalidRequestError("The clip's path holds a NUL character.")
        options["reference_audio"] = folder / path.replace("\\", "/")
    for name in _NUMBERS:
        written = unicodedata.normalize("NFKC", options.pop(name, ""))
        if written.lower() not in _NO_NUMBER:
            options[name] = _number(name, written)
    return options


def _number(name: str, written: str) -> float:
    value = _seed(written) if name == "seed" else _decimal(name, written)
    if name != "pause":
        make_options({name: value})
    elif not 0 <= value <= MAX_PAUSE_SECONDS:
        raise InvalidRequestError(f"pause must be from 0 to {MAX_PAUSE_SECONDS} s, not {value:g}.")
    return value


def _decimal(name: str, written: str) -> float:
    try:
        return float(written.replace(",", "."))  # none of these has thousands
    except ValueError:
        raise InvalidRequestError(f"The {name} {written[:40]!r} is not a number.") from None


def _seed(written: str) -> int:
    """A seed is whole, so `1.234` has a thousands mark. Only `1.000` could be either."""
    if re.fullmatch(r"\d{1,3}(?:[,.' ]\d{3}){1,6}", written) and not re.fullmatch(
        r"\d+[,.]000", written
    ):
        return int(re.sub(r"\D", "", written))
    if digits := re.fullmatch(r"\+?(\d{1,20})(?:[.,]00?)?", written):
        return int(digits[1])
    raise InvalidRequestError(f"The seed {written[:40]!r} must be written in digits alone.")


def _check_id(row_id: str) -> None:
    if _NOT_IN_FILE_NAMES.search(row_id) or len(row_id.encode()) > _MAX_ID_BYTES:
        raise InvalidRequestError(
            f"The id {row_id[:40]!r} cannot be a file name. It must not start with a dot, "
            f'hold any of / \\ : * ? " < > |, or be longer than {_MAX_ID_BYTES} bytes.'
        )
    try:
        os.fsencode(row_id)
    except UnicodeError:
        raise InvalidRequestError(
            f"The id {row_id!r} cannot be a file name in this locale. Set PYTHONUTF8=1."
        ) from None
