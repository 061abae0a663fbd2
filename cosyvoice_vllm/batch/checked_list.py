"""A whole list, read and checked once and then kept on disk."""

import pickle
import sqlite3
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cosyvoice_vllm.batch.lists import read_rows
from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.core.errors import InvalidRequestError


def scratch_database(table: str) -> sqlite3.Connection:
    """SQLite holds 2 MB of it in memory, and the rest in a file that vanishes with the process."""
    database = sqlite3.connect("")
    database.execute("PRAGMA journal_mode = OFF")
    database.execute(f"CREATE TABLE {table}")
    return database


class Rows:
    """The rows of the file `path` in a scratch database, so editing it changes no running job."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = scratch_database("rows (name TEXT UNIQUE, row BLOB, is_done DEFAULT 0)")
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
        return next(self._select("is_done AND name = ?", _file_name(row_id)), None) is not None

    def remaining(self) -> Iterator[Row]:
        return self._select("NOT is_done")

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, *values: str) -> Iterator[Row]:
        query = f"SELECT row FROM rows WHERE {condition} ORDER BY rowid"
        return (pickle.loads(row) for (row,) in self._database.execute(query, values))


class CheckedList(Rows):
    def __init__(
        self, path: Path, input_format: str | None = None, encoding: str | None = None
    ) -> None:
        super().__init__(path)
        for row in read_rows(path, input_format, encoding):
            if earlier := self.find(row.id):
                raise InvalidRequestError(
                    f"{path}, {row.place}: The id {row.id!r} names the same file as "
                    f"{earlier.id!r} on {earlier.place}."
                )
            self.add(row)
        if not len(self):
            raise InvalidRequestError(f"{path} holds no rows.")


def _file_name(row_id: str) -> str:
    """As the file systems of Windows and macOS compare names."""
    return unicodedata.normalize("NFC", row_id).casefold()
