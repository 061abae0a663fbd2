"""Runs a conversation: many utterances on one gRPC call or WebSocket."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import dataclass
from enum import Enum

from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError, OverloadedError
from cosyvoice_vllm.core.events import ConversationEvent, Failed
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine.request.handles import Interrupted, Utterance
from cosyvoice_vllm.server.intake import Reservation
from cosyvoice_vllm.server.rate_limits import MessageThrottle
from cosyvoice_vllm.server.session import Session

MAX_OPEN_UTTERANCES = 256
MAX_ID_CHARACTERS = 256
_REMEMBERED_IDS = 1024


class Signal(Enum):
    """A command that carries no data."""

    FLUSH = "flush"
    END = "end"
    CANCEL = "cancel"


@dataclass(frozen=True)
class Command:
    """One message from the client: options to open with, text, a signal, or why it is invalid."""

    utterance_id: str
    action: Options | str | Signal | CosyVoiceError


Report = tuple[str, ConversationEvent]


async def converse(
    session: Session, commands: AsyncIterable[Command], *, may_be_silent: bool = True
) -> AsyncGenerator[Report]:
    """Run the commands, and yield each utterance's events with its id.

    The end of `commands` ends every text, and closing the generator cancels every utterance.
    An error from `commands`, or one that belongs to no single utterance, is raised here.
    """
    conversation = _Conversation(session, may_be_silent)
    listener = asyncio.create_task(conversation.listen(commands))
    try:
        while (item := await conversation.outbox.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        listener.cancel()
        conversation.stop()


@dataclass
class _Turn:
    """An open utterance, and the task that forwards its events."""

    utterance: Utterance
    relay: asyncio.Task[None]
    reservation: Reservation
    has_all_text: bool = False
    _half: str = ""  # of a surrogate pair, with which the last piece ended

    def append(self, text: str) -> None:
        """Append text, joining a surrogate pair that JavaScript cut between two messages."""
        try:
            self.reservation.add(sys.getsizeof(text))
        except OverloadedError as error:
            self.utterance.cancel(error)
            return
        joint = (self._half + text[:1]).encode("utf-16-le", "surrogatepass")
        text = joint.decode("utf-16-le", "surrogatepass") + text[1:]
        self._half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        self.utterance.append(text.removesuffix(self._half))


class _Conversation:
    """The open utterances of one connection, and the queue of their events."""

    def __init__(self, session: Session, may_be_silent: bool) -> None:
        self._session = session
        self._may_be_silent = may_be_silent
        self._turns: dict[str, _Turn] = {}
        # Messages can cross an utterance's last event, and are then no fault of the client's.
        self._ended: deque[str] = deque(maxlen=_REMEMBERED_IDS)
        # Backpressure: a slow reader's audio stays in the engine, which then stops making more.
        self.outbox: asyncio.Queue[Report | Exception | None] = asyncio.Queue(1)

    async def listen(self, commands: AsyncIterable[Command]) -> None:
        """Carry out the commands until they end, and then put None or their error in the outbox."""
        throttle = MessageThrottle()
        try:
            async for command in commands:
                await self._obey(command)
                del command  # or a quiet connection would keep its last clip
                await throttle.wait(len(self._turns))
            for turn in self._turns.values():
                turn.utterance.end()
            await asyncio.gather(*(turn.relay for turn in self._turns.values()))
        except Exception as error:
            self.stop()
            await self.outbox.put(error)
        else:
            await self.outbox.put(None)

    def stop(self) -> None:
        """Cancel every open utterance, and free its memory."""
        for turn in self._turns.values():
            turn.relay.cancel()
            turn.utterance.cancel()
            turn.reservation.close()

    async def _obey(self, command: Command) -> None:
        utterance_id = command.utterance_id
        action = command.action
        if len(utterance_id) > MAX_ID_CHARACTERS:
            raise InvalidRequestError(
                f"An utterance_id may have at most {MAX_ID_CHARACTERS} characters."
            )
        if turn := self._turns.get(utterance_id):
            self._steer(turn, command)
        elif isinstance(action, Options):
            await self._open(utterance_id, action)
        elif isinstance(action, CosyVoiceError):
            await self._refuse(utterance_id, action)
        elif utterance_id not in self._ended:
            error = InvalidRequestError(f"No utterance with the id {utterance_id!r} is open.")
            await self._refuse(utterance_id, error)

    def _steer(self, turn: _Turn, command: Command) -> None:
        utterance = turn.utterance
        match command.action:
            case Options():
                raise InvalidRequestError(
                    f"An utterance with the id {command.utterance_id!r} is still open."
                )
            case CosyVoiceError() as error:
                utterance.cancel(error)
            case str() if turn.has_all_text:
                utterance.cancel(InvalidRequestError("Text came after the utterance's end."))
            case str() as text:
                turn.append(text)
            case Signal.FLUSH:
                utterance.flush()
            case Signal.END:
                turn.has_all_text = True
                utterance.end()
            case Signal.CANCEL:
                utterance.interrupt()

    async def _open(self, utterance_id: str, options: Options) -> None:
        reservation = self._session.intake.reserve()
        try:
            if len(self._turns) >= MAX_OPEN_UTTERANCES:
                raise InvalidRequestError(
                    f"A conversation may have at most {MAX_OPEN_UTTERANCES} utterances open."
                )
            reservation.add(_size_of(options))
            utterance = self._session.engine.speak(
                options, may_be_silent=self._may_be_silent, caller=self._session.caller
            )
        except CosyVoiceError as error:
            reservation.close()
            await self._refuse(utterance_id, error)
        else:
            relay = asyncio.create_task(self._relay(utterance_id, utterance))
            self._turns[utterance_id] = _Turn(utterance, relay, reservation)

    async def _refuse(self, utterance_id: str, error: CosyVoiceError) -> None:
        self._ended.append(utterance_id)
        await self.outbox.put((utterance_id, Failed(error=error)))

    async def _relay(self, utterance_id: str, utterance: Utterance) -> None:
        """Forward an utterance's events. All that is read is sent, so a cancel's count is exact."""
        try:
            async for event in utterance:
                await self.outbox.put((utterance_id, event))
        except Interrupted:
            await self.outbox.put((utterance_id, utterance.progress.as_cancelled()))
        except CosyVoiceError as error:
            await self.outbox.put((utterance_id, Failed(error=error)))
        self._turns.pop(utterance_id).reservation.close()
        self._ended.append(utterance_id)


def _size_of(options: Options) -> int:
    terms = options.pronunciations
    parts = options.reference_audio, options.instruction, *terms, *terms.values()
    return sum(map(sys.getsizeof, parts))
