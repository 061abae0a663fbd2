"""Bounds the bytes that open requests hold."""

import math
from collections import Counter
from typing import NamedTuple

from cosyvoice_vllm.core.errors import OverloadedError


class _Class(NamedTuple):
    most_each: float
    most_in_all: float


# Each size has room of its own, so that a few large requests cannot shut ordinary ones out.
# Those of the first are bounded by their number.
_CLASSES = (_Class(64 << 10, math.inf), _Class(8 << 20, 1 << 30), _Class(math.inf, 256 << 20))


class HeldBytes:
    """Lives on one event loop."""

    def __init__(self) -> None:
        self._totals: Counter[_Class] = Counter()

    def resize(self, old: int, new: int) -> None:
        """Count a request at its new size, or refuse it and count it as before."""
        before = _class_of(old)
        after = _class_of(new)
        others = self._totals[after] - (old if before is after else 0)
        if others + new > after.most_in_all:
            raise OverloadedError(
                f"The server is full: open requests of this size may hold "
                f"{after.most_in_all / 2**20:g} MiB in all. Try again shortly, or store the clip "
                "as a voice."
            )
        self._totals[before] -= old
        self._totals[after] += new


class Claim:
    """One request's share."""

    def __init__(self, held: HeldBytes) -> None:
        self._held = held
        self.size = 0

    def add(self, num_bytes: int) -> None:
        """Raises OverloadedError if there is no room."""
        self._held.resize(self.size, self.size + num_bytes)
        self.size += num_bytes

    def close(self) -> None:
        """Give it all back. The claim can be used again."""
        self.add(-self.size)


def _class_of(size: int) -> _Class:
    return next(kind for kind in _CLASSES if size <= kind.most_each)
