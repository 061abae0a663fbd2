"""Reading a text file that a person saved, in whichever encoding their program chose."""

import codecs
import io
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from cosyvoice_vllm.core.errors import ConfigurationError

_log = logging.getLogger(__name__)
_DETECTION_BYTES = 1 << 18
# chardet's right guesses for one short line reach this. Its wild ones are ten times lower.
_LEAST_CONFIDENCE = 0.05
_SOUND_PER_BROKEN = 4  # characters outside ASCII that must decode for each byte that does not
_UNDECODED = re.compile("[\udc80-\udcff]")
# The byte order marks of joined files, padding, DOS's end mark and a terminal's colours.
_DEBRIS = re.compile(r"[\ufeff\0\x1a]|\x1b\[[\d;]*m")
_ADVICE = "Save it as UTF-8, or name its encoding with --input-encoding."


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's lines without their endings. The file may be a pipe.

    `encoding` replaces the guess, unless the file is plainly Unicode: one flag serves all the
    files that a command reads.
    """
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            yield from decode_lines(file, str(path), encoding)
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from error


def decode_lines(file: IO[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    """Do as `read_lines` for an open, seekable file, and close it. `name` is for messages."""
    file.seek(0)
    start = file.read(_DETECTION_BYTES)
    chosen = _encoding_of(start, name, encoding and _checked(encoding))
    file.seek(0)
    num_sound = num_broken = 0
    try:
        num_sound_ahead = _count_outside_ascii(start.decode(chosen, "ignore"))
        with io.TextIOWrapper(file, chosen, "surrogateescape") as lines:
            for number, raw_line in enumerate(lines, 1):
                line, count = _UNDECODED.subn("\ufffd", raw_line)
                num_broken += count
                num_sound += _count_outside_ascii(line) - count
                is_rare = max(num_sound, num_sound_ahead) >= _SOUND_PER_BROKEN * num_broken
                if count and not (encoding and is_rare):
                    raise ConfigurationError(
                        f"{name}, line {number}: This is not {chosen} text. {_ADVICE}"
                    )
                if count:
                    _log.warning(
                        "%s, line %d: A character is broken, and cannot be spoken.", name, number
                    )
                yield _DEBRIS.sub("", line.removesuffix("\n"))
    except UnicodeError as error:
        raise ConfigurationError(f"{name} is not {chosen} text. {_ADVICE}") from error


def _count_outside_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigurationError(
            f"--input-encoding knows no {encoding[:40]!r}. Try utf-8, cp1252, gb18030, big5, "
            "shift_jis or cp949."
        ) from None
    return codecs.lookup(encoding).name


def _encoding_of(start: bytes, name: str, stated: str | None) -> str:
    import chardet  # a client that reads no file need not wait for its tables

    found = chardet.detect(
        start,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_DETECTION_BYTES,
        prefer_superset=not start.isascii(),  # or ASCII would be reported as Windows-1252
        compat_names=False,
    )
    guess = found["encoding"]
    if guess is None or guess == "ascii":
        return stated or "utf-8"
    is_sure = found["confidence"] >= _LEAST_CONFIDENCE
    if stated and not (is_sure and guess.startswith("utf")):
        return stated
    if not is_sure:
        raise ConfigurationError(f"The encoding of {name} cannot be told. {_ADVICE}")
    return guess
