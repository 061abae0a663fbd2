"""Reads CSV and TSV as spreadsheets and people write them."""

import csv
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from cosyvoice_vllm.batch.rows import Record, column_of
from cosyvoice_vllm.core.errors import InvalidRequestError

_log = logging.getLogger(__name__)
_ONE_COLUMN = "\x1f"  # a delimiter that no text holds, so that commas need no quotes
_DELIMITERS = (_ONE_COLUMN, ",", "\t", ";", "|", "，")
HEADER_WITHIN_LINES = 50
_MAX_CELL_CHARACTERS = 4_000_000

ColumnOf = Callable[[str], str | None]  # the column that a header's cell names, if any


class Header(NamedTuple):
    """The line of a table that names its columns."""

    line: int
    delimiter: str
    names: list[str]  # as they are written
    columns: list[str | None]  # what each name stands for


def find_header(lines: Sequence[str], column_of: ColumnOf = column_of) -> Header | None:
    """Return, of the lines with a `text` column, the first that names the most columns."""
    headers = []
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS if len(line) < csv.field_size_limit() else ():
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            headers.append(Header(number, delimiter, names, [column_of(name) for name in names]))
    return max(
        (header for header in headers if "text" in header.columns),
        key=lambda header: (len(set(header.columns) - {None}), -header.line, len(header.names)),
        default=None,
    )


def read_table(lines: Iterator[str], column_of: ColumnOf = column_of) -> Iterator[Record]:
    start = list(islice(lines, HEADER_WITHIN_LINES))
    if (header := find_header(start, column_of)) is None:
        raise InvalidRequestError(
            "line 1: No header names a column `text`. Add one, or read each line as a text "
            "with --input-format text."
        )
    _check_header(header)
    columns = header.columns
    for line, cells in _split(chain(start[header.line :], lines), header):
        if cells is None:
            yield Record(
                line, error='A quoted cell goes on after its closing quote. Write " as "".'
            )
        elif any(cell.strip() for cell in cells) and cells != header.names:
            values = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
            unused = (cell for name, cell in zip_longest(columns, cells, fillvalue="") if not name)
            yield Record(line, values, _surplus(cells, columns, header.delimiter), " ".join(unused))


def _check_header(header: Header) -> None:
    for name, column in zip(header.names, header.columns, strict=True):
        if column and header.columns.count(column) > 1:
            raise InvalidRequestError(f"line {header.line}: Two columns give the {column}.")
        if not column and name.strip():
            _log.warning("The column %r is not used.", name.strip())


def _surplus(cells: list[str], columns: list[str | None], delimiter: str) -> str | None:
    """Return the error of a row with extra cells. Even an empty one may mean that text moved."""
    if len(cells) > len(columns) and any(map(str.strip, cells[columns.index("text") + 1 :])):
        return (
            f"The row has {len(cells)} cells and the header {len(columns)}. "
            f"Put quotes around a cell that holds {delimiter!r}."
        )
    return None


def _split(lines: Iterator[str], header: Header) -> Iterator[tuple[int, list[str] | None]]:
    """Yield each row's first line and its cells, which are None if its quotes make no sense."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.rstrip(" ") + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    delimiter = header.delimiter
    number = header.line + 1
    reader = csv.reader(feed(), strict=True, delimiter=delimiter, skipinitialspace=True)
    while True:
        cells: list[str] | None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        has_swallowed_rows = cells is None or (delimiter == "\t" and "\t" in "".join(cells))
        if len(taken) > 1 and has_swallowed_rows:
            raise InvalidRequestError(
                f"line {number}: A quote opens here and runs into the rows below. "
                'Close it, or put the cell in quotes and write each " in it as "".'
            )
        if cells is None and delimiter in ("\t", _ONE_COLUMN):
            cells = taken[0].split(delimiter)  # such files are often written with no quoting
        yield number, cells
        number += len(taken)
        taken.clear()
