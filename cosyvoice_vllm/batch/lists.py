"""Reads a list in any of its formats, a row at a time."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from cosyvoice_vllm.batch.json_lists import read_json
from cosyvoice_vllm.batch.rows import Record, Row, Rows, make_row
from cosyvoice_vllm.batch.tables import find_header, read_table
from cosyvoice_vllm.batch.wrapping import looks_wrapped
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.text_files import read_lines

_log = logging.getLogger(__name__)
_BY_SUFFIX = {
    **dict.fromkeys((".txt", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **{".csv": "csv", ".tsv": "tsv", ".lst": "lst"},
}
# seed-tts-eval's lists: the number of fields gives their meaning.
_LST_COLUMNS = {
    2: ("id", "text"),
    3: ("id", "text", "reference_audio"),
    4: ("id", "reference_text", "reference_audio", "text"),
    5: ("id", "reference_text", "reference_audio", "text"),
}
_NARRATED_SUFFIXES = (".epub", ".html", ".htm", ".xhtml", ".srt", ".vtt", ".ass", ".ssa")
_JUDGED_LINES = 200


def read_list(path: Path, input_format: str | None = None, encoding: str | None = None) -> Rows:
    rows = Rows(path)
    for row in _read_rows(path, input_format, encoding):
        if earlier := rows.find(row.id):
            raise InvalidRequestError(
                f"{path}, {row.place}: The id {row.id!r} names the same file as "
                f"{earlier.id!r} on {earlier.place}."
            )
        rows.add(row)
    if not rows:
        raise InvalidRequestError(f"{path} holds no rows.")
    return rows


def _read_rows(path: Path, input_format: str | None, encoding: str | None) -> Iterator[Row]:
    """A bad row carries its error. One that leaves the rest in doubt raises instead."""
    chosen = input_format or _BY_SUFFIX.get(path.suffix.lower())
    if chosen is None and path.suffix.lower() in _NARRATED_SUFFIXES:
        raise InvalidRequestError(
            f"{path} is not a list. Books and subtitles are read by cosyvoice-narrate."
        )
    if chosen is None:
        raise InvalidRequestError(
            f"The name {path.name} does not tell the list's format: give --input-format."
        )
    lines = read_lines(path, encoding)
    if chosen != "text":  # a list pasted from a chat comes in a code fence
        lines = ("" if re.fullmatch(r"```\w*\s*", line) else line for line in lines)
    elif input_format is None:
        lines = _if_plain(_warning_of_prose(lines, path))
    try:
        for number, record in enumerate(READERS[chosen](lines), 1):
            yield make_row(record, number, path.parent)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{path}, {error}") from None


def _warning_of_prose(lines: Iterator[str], path: Path) -> Iterator[str]:
    start = list(islice(lines, _JUDGED_LINES))
    has_cues = any(re.match(r"\s*[\d:,.]+ --> \d", line) for line in start)
    if has_cues or looks_wrapped(start):
        _log.warning(
            "%s looks like %s, and each of its lines will be spoken as a text of its own. "
            "cosyvoice-narrate reads such files. If it is a list, give --input-format text.",
            path,
            "subtitles" if has_cues else "hard-wrapped prose",
        )
    yield from chain(start, lines)


def _if_plain(lines: Iterator[str]) -> Iterator[str]:
    """Excel saves a table as .txt, and its ids and header must not be read aloud."""
    for number, line in enumerate(lines, 1):
        if line.strip():
            header = find_header([line])
            is_table = header is not None and len(set(header.columns) - {None}) > 1
            if is_table or re.match(r'\s*(\{\s*"|[\w.-]+[|\t]\S)', line):
                raise InvalidRequestError(
                    f"line {number}: This looks like columns, but the file's name says plain "
                    "text. Say which it is with --input-format."
                )
        yield line
        if line.strip():
            break
    yield from lines


def _numbered(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _read_text(lines: Iterator[str]) -> Iterator[Record]:
    return (Record(number, {"text": line}) for number, line in _numbered(lines))


def _read_lst(lines: Iterator[str]) -> Iterator[Record]:
    num_fields = 0
    for number, line in _numbered(lines):
        if not line.strip("| \t"):
            continue
        fields = [field.strip() for field in line.split("|")]
        if fields[5:] == [""]:
            fields.pop()
        if len(fields) not in _LST_COLUMNS:
            yield Record(number, error=f"Expected 2 to 5 fields between `|`, not {len(fields)}.")
            continue
        num_fields = num_fields or len(fields)
        values = dict(zip(_LST_COLUMNS[len(fields)], fields, strict=False))
        if len(fields) == 3:
            values["id"] = values["id"].removesuffix(".wav")
        # A bar inside a text shifts the fields, and the one that should be a path shows it.
        paths = fields[2::2] if len(fields) != num_fields else []
        if all(re.search(r"\.\w{2,4}$", path) for path in paths if path):
            yield Record(number, values)
        else:
            error = f"{len(fields)} fields, but the first row has {num_fields}. Is `|` in a text?"
            yield Record(number, values, error)


READERS: dict[str, Callable[[Iterator[str]], Iterator[Record]]] = {
    "text": _read_text,
    "csv": read_table,
    "tsv": read_table,
    "jsonl": read_json,
    "lst": _read_lst,
}
