"""Standard output, for what a dry run prints."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def printing() -> Iterator[None]:
    """Standard output in UTF-8, for a reader that may leave early, as `head` does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_lines(lines: Iterable[str]) -> None:
    with printing():
        for line in lines:
            print(line)
