"""Lists in JSON: an object on each line, or one array."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import chain

from cosyvoice_vllm.batch.rows import Record, column_of
from cosyvoice_vllm.core.errors import InvalidRequestError

_log = logging.getLogger(__name__)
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


def read_json(lines: Iterator[str]) -> Iterator[Record]:
    lines = ("" if line.lstrip().startswith(("#", "//")) else line for line in lines)
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    number, first = next(numbered, (1, "[]"))
    if first.lstrip().startswith("["):
        return _read_array("\n".join(chain([first.lstrip()], lines)), number)
    if first.strip() == "{":
        raise InvalidRequestError(
            f"line {number}: This is one JSON object. Write an array, or one object on each line."
        )
    return _read_objects(chain([(number, first)], numbered))


def _read_objects(lines: Iterator[tuple[int, str]]) -> Iterator[Record]:
    unused: set[str] = set()
    for number, line in lines:
        try:
            yield _record(_DECODER.decode(line.strip().removesuffix(",")), number, unused)
        except (json.JSONDecodeError, RecursionError) as error:
            yield Record(number, error=_cause(error))


def _read_array(text: str, first_line: int) -> Iterator[Record]:
    """Item by item, so that each has its line. A string stands for a row's text."""
    unused: set[str] = set()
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
        yield _record((("text", item),) if isinstance(item, str) else item, number, unused)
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
