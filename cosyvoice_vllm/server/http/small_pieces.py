"""Bounds a connection's small HTTP chunks and WebSocket frames.

The event loop parses each one, at a cost far above that of its bytes.
"""

import time

from cosyvoice_vllm.core.errors import InvalidRequestError

_SMALL_BYTES = 1024
_BURST = 20_000
_PER_SECOND = 400


class SmallPieces:
    def __init__(self, name: str) -> None:
        self._name = name
        self._credit = float(_BURST)
        self._credited_at = time.monotonic()

    def count(self, num_bytes: int) -> None:
        """Raises InvalidRequestError for a small piece that is one too many."""
        if num_bytes >= _SMALL_BYTES:
            return
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._credited_at) * _PER_SECOND, _BURST) - 1
        self._credited_at = now
        if self._credit < 0:
            raise InvalidRequestError(
                f"More than {_BURST:,} {self._name} were smaller than {_SMALL_BYTES} bytes."
            )
