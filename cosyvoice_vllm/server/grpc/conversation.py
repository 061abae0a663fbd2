"""The Synthesize call, which carries one utterance or a conversation of many."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Failed, LastEvent
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.proto.records import to_options, to_response
from cosyvoice_vllm.proto.tts_pb2 import SynthesizeRequest, SynthesizeResponse
from cosyvoice_vllm.server.access import Identify
from cosyvoice_vllm.server.conversation import Command, Signal, converse
from cosyvoice_vllm.server.intake import Intake

Requests = AsyncIterator[SynthesizeRequest]


async def respond(
    engine: Engine, identify: Identify, requests: Requests, intake: Intake
) -> AsyncGenerator[SynthesizeResponse]:
    """Yield the responses to a call's requests. A single utterance's error ends the call."""
    first = await anext(requests, None)
    if first is None or first.WhichOneof("message") not in ("options", "conversation"):
        raise InvalidRequestError("The first message must hold the options, or `conversation`.")
    is_single = first.HasField("options")
    commands = _of_one(first, requests) if is_single else _of_many(requests)
    reports = converse(engine, identify, commands, intake, may_be_silent=not is_single)
    async with aclosing(reports):
        async for utterance_id, event in reports:
            if is_single and isinstance(event, Failed):
                raise event.error
            yield to_response(event, first.utterance_id if is_single else utterance_id)
            if is_single and isinstance(event, LastEvent):
                return


async def _of_many(requests: Requests) -> AsyncIterator[Command]:
    async for request in requests:
        if request.HasField("conversation"):
            raise InvalidRequestError("Only the first message may hold `conversation`.")
        yield _command(request.utterance_id, request)


async def _of_one(first: SynthesizeRequest, requests: Requests) -> AsyncIterator[Command]:
    yield _command("", first)
    async for request in requests:
        if request.WhichOneof("message") in (None, "options", "conversation"):
            raise InvalidRequestError(
                "Every message after the first must hold text, flush, end or cancel. For more "
                "than one utterance, begin with `conversation`."
            )
        if request.utterance_id not in ("", first.utterance_id):
            raise InvalidRequestError("The text names another utterance_id than the options did.")
        yield _command("", request)


def _command(utterance_id: str, request: SynthesizeRequest) -> Command:
    try:
        match request.WhichOneof("message"):
            case None:
                raise InvalidRequestError("The message holds nothing that this server knows.")
            case "options":
                return Command(utterance_id, to_options(request.options))
            case "text":
                return Command(utterance_id, request.text)
            case signal:
                return Command(utterance_id, Signal(signal))
    except InvalidRequestError as error:
        return Command(utterance_id, error)
