"""Counts the work that a request causes. The counts do not depend on the machine's speed."""

import sys
import tracemalloc
import unicodedata
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch


@dataclass
class Work:
    loop_calls: int = 0  # of functions, on the loops that all requests share
    longest_composed: int = 0  # text given to Unicode normalisation, which can be quadratic
    peak_bytes: int = 0


@contextmanager
def counting(*loops):
    work = Work()
    normalize = unicodedata.normalize

    def count(frame, event, argument):
        work.loop_calls += event in ("call", "c_call")

    def compose(form, text):
        work.longest_composed = max(work.longest_composed, len(text))
        return normalize(form, text)

    async def profile(function):
        sys.setprofile(function)

    for loop in loops:
        loop.run(profile(count))
    tracemalloc.start()
    try:
        with patch.object(unicodedata, "normalize", compose):
            yield work
    finally:
        work.peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        for loop in loops:
            loop.run(profile(None))
