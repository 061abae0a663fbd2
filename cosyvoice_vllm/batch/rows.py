"""A list's rows: each is made from the values that a reader found, and all are kept on disk."""

import os
import pickle
import re
import sqlite3
import unicodedata
from collections.abc import Iterator, Mapping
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
    """One text to speak. A row with an `error` fails alone."""

    place: str  # for messages, such as "line 3"
    id: str
    text: str
    options: Mapping[str, Any]  # only those given; `reference_audio` is a path
    error: str | None = None
    pause: float | None = None  # seconds after it, where rows are joined


class ScratchDatabase(sqlite3.Connection):
    """A temporary database, which vanishes with its owner. Only 2 MB of it are held in memory."""

    def __init__(self, schema: str) -> None:
        super().__init__("", check_same_thread=False)  # any thread may collect it
        self.executescript(f"PRAGMA journal_mode = OFF; {schema}")

    def __del__(self) -> None:
        self.close()


class Rows:
    """The rows of the file `path` in a scratch database, so editing it changes no running job."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = ScratchDatabase("CREATE TABLE rows (name UNIQUE, row, is_done DEFAULT 0)")
        self._size = 0

    def add(self, row: Row) -> None:
        values = _file_name(row.id), pickle.dumps(row)
        self._database.execute("INSERT INTO rows (name, row) VALUES (?, ?)", values)
        self._size += 1

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Row]:
        return self._select("true")

    def find(self, row_id: str) -> Row | None:
        return next(self._select("name = ?", _file_name(row_id)), None)

    def mark_done(self, row: Row) -> None:
        self._database.execute("UPDATE rows SET is_done = 1 WHERE name = ?", [_file_name(row.id)])

    def is_done(self, row_id: str) -> bool:
        return any(self._select("is_done AND name = ?", _file_name(row_id)))

    def remaining(self) -> Iterator[Row]:
        return self._select("NOT is_done")

    def _select(self, condition: str, *values: str) -> Iterator[Row]:
        query = f"SELECT row FROM rows WHERE {condition} ORDER BY rowid"
        return (pickle.loads(row) for (row,) in self._database.execute(query, values))


def _file_name(row_id: str) -> str:
    """Return an id in the form in which the file systems of Windows and macOS compare names."""
    return unicodedata.normalize("NFC", row_id).casefold()


def column_of(name: str) -> str | None:
    """Return the column that a header or key names. Case, spaces and punctuation do not count."""
    return _BY_LETTERS.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold())


def make_row(record: Record, number: int, folder: Path) -> Row:
    """Check a record, and return it as row `number`, from 1. Paths start from `folder`."""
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
    """Read a seed. It is whole, so `1.234` has a thousands mark. Only `1.000` could be either."""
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
