"""Reads a list of texts in any of its formats: plain text, JSON, a table or meta.lst."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from cosyvoice_vllm.batch.rows import Record, Rows, column_of, make_row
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
_MAX_UNUSED_KEYS = 20  # that are reported
# Numbers stay as they are written. NaN is pandas' empty cell.
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_list(path: Path, input_format: str | None = None, encoding: str | None = None) -> Rows:
    """Read a whole list. A bad row carries its error; one that leaves the rest in doubt raises."""
    chosen = input_format or _format_of(path)
    lines = read_lines(path, encoding)
    if chosen != "text":  # a list pasted from a chat comes in a code fence
        lines = ("" if re.fullmatch(r"```\w*\s*", line) else line for line in lines)
    elif input_format is None:
        lines = _warning_of_prose(lines, path)
    rows = Rows(path)
    try:
        for number, record in enumerate(READERS[chosen](lines), 1):
            if number == 1 and chosen == "text" and input_format is None:
                _refuse_columns(record)
            row = make_row(record, number, path.parent)
            if earlier := rows.find(row.id):
                raise InvalidRequestError(
                    f"{row.place}: The id {row.id!r} names the same file as "
                    f"{earlier.id!r} on {earlier.place}."
                )
            rows.add(row)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{path}, {error}") from None
    if not rows:
        raise InvalidRequestError(f"{path} holds no rows.")
    return rows


def _format_of(path: Path) -> str:
    if chosen := _BY_SUFFIX.get(path.suffix.lower()):
        return chosen
    if path.suffix.lower() in _NARRATED_SUFFIXES:
        raise InvalidRequestError(
            f"{path} is not a list. Books and subtitles are read by cosyvoice-narrate."
        )
    raise InvalidRequestError(
        f"The name {path.name} does not tell the list's format: give --input-format."
    )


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


def _refuse_columns(first: Record) -> None:
    """Refuse a table that Excel has saved as .txt, or its ids and header would be read aloud."""
    line = first.values["text"]
    header = find_header([line])
    is_table = header is not None and len(set(header.columns) - {None}) > 1
    if is_table or re.match(r'\s*(\{\s*"|[\w.-]+[|\t]\S)', line):
        raise InvalidRequestError(
            f"line {first.line}: This looks like columns, but the file's name says plain text. "
            "Say which it is with --input-format."
        )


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


def _read_json(lines: Iterator[str]) -> Iterator[Record]:
    """Read an object from each line, or one array. There a string stands for a row's text."""
    lines = ("" if line.lstrip().startswith(("#", "//")) else line for line in lines)
    numbered = _numbered(lines)
    first_line, first = next(numbered, (1, "[]"))
    unused: set[str] = set()
    if first.lstrip().startswith("["):
        for number, item in _array_items("\n".join(chain([first.lstrip()], lines)), first_line):
            yield _record((("text", item),) if isinstance(item, str) else item, number, unused)
    elif first.strip() == "{":
        raise InvalidRequestError(
            f"line {first_line}: This is one JSON object. "
            "Write an array, or one object on each line."
        )
    else:
        for number, line in chain([(first_line, first)], numbered):
            try:
                yield _record(_DECODER.decode(line.strip().removesuffix(",")), number, unused)
            except (json.JSONDecodeError, RecursionError) as error:
                yield Record(number, error=_cause(error))


def _array_items(text: str, first_line: int) -> Iterator[tuple[int, object]]:
    """Decode an array item by item, so that each comes with the number of its line."""
    number = first_line
    counted = 0
    end = 1
    while not text.startswith("]", start := _next_item(text, end)):
        number += text.count("\n", counted, start)
        counted = start
        try:
            item, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            line = first_line + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else 0
            raise InvalidRequestError(f"line {line or number}: {_cause(error)}") from None
        yield number, item
    if (rest := _next_item(text, start + 1)) < len(text):
        number += text.count("\n", counted, rest)
        raise InvalidRequestError(f"line {number}: More follows the end of the JSON array.")


def _next_item(text: str, position: int) -> int:
    between = _BETWEEN_ITEMS.match(text, position)
    return between.end() if between else position


def _cause(error: json.JSONDecodeError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return "The JSON is nested too deeply."
    return f"This is not JSON: {error.msg}, column {error.colno}."


def _record(pairs: object, line: int, unused: set[str]) -> Record:
    if not isinstance(pairs, tuple):
        return Record(line, error='Expected an object such as {"text": "Hello."}.')
    values: dict[str, str] = {}
    for key, value in pairs:
        if (column := column_of(key)) is None:
            if key not in unused and len(unused) < _MAX_UNUSED_KEYS:
                unused.add(key)
                _log.warning("The key %r is not used.", key)
        elif value is not None:
            if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
                return Record(line, error=f"The {column} must be a number or a Unicode string.")
            if values.setdefault(column, value) != value:
                return Record(line, error=f"Two keys give the {column}.")
    return Record(line, values)


READERS: dict[str, Callable[[Iterator[str]], Iterator[Record]]] = {
    "text": _read_text,
    "csv": read_table,
    "tsv": read_table,
    "jsonl": _read_json,
    "lst": _read_lst,
}
