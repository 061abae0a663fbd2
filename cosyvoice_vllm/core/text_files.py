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
_SAMPLE_BYTES = 1 << 16
# Pairs are cut, so that UTF-16 stays aligned.
_LONG_ASCII = re.compile(rb"([\t\n\r -~]{64})(?:[\t\n\r -~]{2})++")
# A few characters can fit several encodings about equally, and most of this model's are Chinese.
_WEIGHTS = {"gb18030": 1.5}
_UNDECODED = re.compile("[\udc80-\udcff]")
# The byte order marks of joined files, padding, DOS's end mark and a terminal's colours.
_DEBRIS = re.compile(r"[\ufeff\0\x1a]|\x1b\[[\d;]*m")
_ADVICE = "Save it as UTF-8, or name its encoding with --input-encoding."


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines, one at a time and without their endings. The file may be a pipe.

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
    """`read_lines` of an open file that can seek, which it closes. `name` is for messages."""
    chosen = _encoding_of(_sample(file), name, encoding and _checked(encoding))
    file.seek(0)
    try:
        with io.TextIOWrapper(file, chosen, "surrogateescape") as lines:
            for number, line in enumerate(lines, 1):
                if _UNDECODED.search(line):
                    raise ConfigurationError(
                        f"{name}, line {number}: This is not {chosen} text. {_ADVICE}"
                    )
                yield _DEBRIS.sub("", line.removesuffix("\n"))
    except UnicodeError as error:
        raise ConfigurationError(f"{name} is not {chosen} text. {_ADVICE}") from error


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigurationError(
            f"--input-encoding knows no {encoding[:40]!r}. Try utf-8, cp1252, gb18030, big5, "
            "shift_jis or cp949."
        ) from None
    return codecs.lookup(encoding).name


def _sample(file: IO[bytes]) -> bytes:
    """The file's start, less long runs of ASCII, which say nothing about its encoding."""
    file.seek(0)
    sample = b""
    while len(sample) <= _SAMPLE_BYTES and (block := file.read(_SAMPLE_BYTES)):
        sample = _LONG_ASCII.sub(rb"\1", sample + block)
    return sample.removesuffix(b"\x1a")


def _encoding_of(sample: bytes, name: str, stated: str | None) -> str:
    import chardet  # a client that reads no file need not wait for its tables

    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_SAMPLE_BYTES,
        prefer_superset=True,
        compat_names=False,
    )
    best = max(guesses, key=lambda own: own["confidence"] * _WEIGHTS.get(own["encoding"] or "", 1))
    guess = best["encoding"] or "utf-8"
    is_sure = best["encoding"] is not None and best["confidence"] > chardet.MINIMUM_THRESHOLD
    if stated and not (is_sure and guess.startswith("utf")):
        return stated
    if not is_sure and not sample.isascii():
        _log.warning("%s is read as %s, which is only a guess. %s", name, guess, _ADVICE)
    return guess
