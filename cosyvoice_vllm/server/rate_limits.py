"""Limits the rate of one connection's messages and frames, each of which takes interpreter time."""

import asyncio
import time

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.token_bucket import TokenBucket

_MESSAGE_BURST = 5000
_MIN_MESSAGES_PER_SECOND = 400
_MESSAGES_PER_SECOND_AND_UTTERANCE = 100
_THROTTLE_SECONDS = 0.1  # messages that are taken together cost less

_SMALL_FRAME_BYTES = 1024
_FRAME_BURST = 20_000
_FRAMES_PER_SECOND = 400


class MessageThrottle:
    """Slows down the reading of a connection that floods the server with messages."""

    def __init__(self) -> None:
        self._bucket = TokenBucket(_MIN_MESSAGES_PER_SECOND, _MESSAGE_BURST, time.monotonic)

    async def wait(self, num_utterances: int = 1) -> None:
        """Count one message, and sleep if it is over the rate. Other tasks always get a turn."""
        rate = _MESSAGES_PER_SECOND_AND_UTTERANCE * num_utterances
        self._bucket.rate = max(_MIN_MESSAGES_PER_SECOND, rate)
        await asyncio.sleep(_THROTTLE_SECONDS if self._bucket.take() < 0 else 0)


class SmallFrameLimit:
    """Refuses a connection that sends too many tiny HTTP chunks or WebSocket frames."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bucket = TokenBucket(_FRAMES_PER_SECOND, _FRAME_BURST)

    def count(self, num_bytes: int) -> None:
        """Count one frame, and raise InvalidRequestError if it is a small one too many."""
        if num_bytes < _SMALL_FRAME_BYTES and self._bucket.take() < 0:
            raise InvalidRequestError(
                f"More than {_FRAME_BURST:,} {self._name} were smaller than "
                f"{_SMALL_FRAME_BYTES} bytes."
            )
