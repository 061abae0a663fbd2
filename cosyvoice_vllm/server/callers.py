"""Reads the callers file, which gives each team its own keys and limits."""

import re
import tomllib
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cosyvoice_vllm.core.caller import OPERATOR_NAMES, Caller
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.keys import checked_key
from cosyvoice_vllm.core.text_files import read_lines

_NAME = re.compile(r"\w[\w-]{0,63}")  # it names a folder, and stands in logs and metrics
_FIELDS = ("keys", "max_streams", "can_store")


class _Mistake(Exception):
    """A fault in one caller's table, and the field that has it."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


def read_callers(path: Path, other_keys: Collection[str] = ()) -> dict[str, Caller]:
    """Return the caller of each key in a TOML file, which may not repeat any of `other_keys`.

    An error names the line, and quotes nothing from it, since it may hold a key.
    """
    lines = list(read_lines(path))
    try:
        tables = tomllib.loads("\n".join([*lines, ""]))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None
    if not tables:
        raise ConfigurationError(f"{path} names no caller. Begin each with a line like [north].")
    callers: dict[str, Caller] = {}
    taken_names = set(OPERATOR_NAMES)
    for name, table in tables.items():
        try:
            caller = _caller_of(name, table)
            if caller.name.casefold() in taken_names:  # some file systems ignore the case
                raise _Mistake("This name is reserved, or another caller's in another case.")
            taken_names.add(caller.name.casefold())
            for key in _keys_of(table):
                if key in other_keys or callers.setdefault(key, caller) is not caller:
                    raise _Mistake("One of these keys is already someone else's.", "keys")
        except _Mistake as mistake:
            line = _line_of(lines, name, mistake.field)
            raise ConfigurationError(f"{path}, line {line}: {mistake}") from None
    return callers


def _caller_of(name: str, table: object) -> Caller:
    if not isinstance(table, dict):
        raise _Mistake("Begin each caller with its name in brackets, like [north].")
    name = unicodedata.normalize("NFC", name)
    if not _NAME.fullmatch(name):
        raise _Mistake("A caller's name has up to 64 letters, digits, _ and -.")
    for field in table:
        if field not in _FIELDS:
            raise _Mistake(f"A caller has only these fields: {', '.join(_FIELDS)}.", field)
    max_streams = table.get("max_streams")
    if max_streams is not None and not (type(max_streams) is int and max_streams > 0):
        raise _Mistake("max_streams must be a whole number, 1 or more.", "max_streams")
    can_store = table.get("can_store", True)
    if not isinstance(can_store, bool):
        raise _Mistake("can_store must be true or false, without quotes.", "can_store")
    return Caller(name, max_streams, can_store)


def _keys_of(table: dict[str, Any]) -> list[str]:
    keys = table.get("keys")
    if not isinstance(keys, list):
        field = "keys" if "keys" in table else None
        raise _Mistake('A caller needs a list of keys, like keys = ["..."].', field)
    try:
        return [checked_key(key) for key in keys]
    except ConfigurationError as error:
        raise _Mistake(str(error), "keys") from None


def _line_of(lines: list[str], table: str, field: str | None) -> int:
    """Find the line of a table, or of a field in it. tomllib keeps no positions."""

    def find(name: str, start: int) -> int:
        pattern = re.compile(rf"""^[^#="]*?(?<![\w-])["']?{re.escape(name)}["']?\s*[]=.]""")
        return next((n for n in range(start, len(lines)) if pattern.match(lines[n])), start)

    index = find(table, 0)
    return 1 + (index if field is None else find(field, index))
