"""Ends utterances whose caller has stopped reading or writing."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from cosyvoice_vllm.core.errors import DeadlineExceededError
from cosyvoice_vllm.engine.request.utterance import Utterance


@dataclass
class _Seen:
    idle_seconds: float = 0.0  # below zero while what the caller has read is still playing
    seconds_read: float = 0.0
    num_writes: int = 0


class IdleWatch:
    """Lives on the engine's loop. It follows an utterance until its last event has been read.

    A transport takes audio in large gulps, so a listener gets the time to play what was taken.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._seen: WeakKeyDictionary[Utterance, _Seen] = WeakKeyDictionary()

    @property
    def has_unread(self) -> bool:
        return any(not utterance.is_over for utterance in self._seen)

    def add(self, utterance: Utterance) -> None:
        self._seen[utterance] = _Seen()

    def advance(self, seconds: float) -> None:
        for utterance, seen in list(self._seen.items()):
            if utterance.is_over:
                del self._seen[utterance]
            elif self._idle_seconds(utterance, seen, seconds) > self._timeout:
                missing = "read nothing" if utterance.mailbox.has_items else "sent no text"
                message = f"The caller has {missing} for {self._timeout:g} s, the idle limit."
                utterance.interrupt(DeadlineExceededError(message))

    def _idle_seconds(self, utterance: Utterance, seen: _Seen, seconds: float) -> float:
        mailbox, text = utterance.mailbox, utterance.input
        read, seen.seconds_read = mailbox.seconds_read - seen.seconds_read, mailbox.seconds_read
        has_written, seen.num_writes = text.num_writes > seen.num_writes, text.num_writes
        is_awaited = mailbox.has_items or (text.is_awaited and not has_written)
        seen.idle_seconds += seconds
        if read or not is_awaited:
            seen.idle_seconds = min(seen.idle_seconds, 0.0) - read
        return seen.idle_seconds
