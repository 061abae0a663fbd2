"""Serves OpenAI's speech route, POST /v1/audio/speech."""

import base64
import json
from collections.abc import AsyncGenerator
from dataclasses import asdict
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.events import AudioChunk, Finished, WordTimes
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.server.http.bodies import BoundedRoute
from cosyvoice_vllm.server.http.errors import describe
from cosyvoice_vllm.server.http.guard import CurrentSession
from cosyvoice_vllm.server.http.speech_request import SpeechRequest
from cosyvoice_vllm.server.http.streaming import UtteranceResponse, WholeFileResponse, audio_chunks

_EVENT_STREAM = "text/event-stream"
_MEDIA_TYPES: dict[str, str] = {
    Encoding.MP3: "audio/mpeg",
    Encoding.OPUS: "audio/ogg",
    Encoding.AAC: "audio/aac",
    Encoding.FLAC: "audio/flac",
    Encoding.WAV: "audio/wav",
    Encoding.PCM_S16: "audio/pcm",
    Encoding.MULAW: "audio/PCMU",
    Encoding.ALAW: "audio/PCMA",
}
_CONTENT: dict[str, Any] = {kind: {} for kind in (*_MEDIA_TYPES.values(), _EVENT_STREAM)}


router = APIRouter(tags=["Speech"], route_class=BoundedRoute)


@router.post("/v1/audio/speech", response_class=Response, responses={200: {"content": _CONTENT}})
async def create_speech(request: SpeechRequest, session: CurrentSession) -> Response:
    """Speak a text. The audio is sent while it is made."""
    await session.slot.wait()
    read_options = partial(request.to_options, session.voices)
    options = await session.intake.parse(len(request.ref_audio or ""), read_options)
    utterance = session.engine.speak(
        options, request.input, may_be_silent=True, caller=session.caller
    )
    if request.stream_format == "sse":
        return UtteranceResponse(utterance, _server_sent_events, _EVENT_STREAM)
    media_type = _MEDIA_TYPES[options.encoding]
    if request.wants_whole_file:
        return WholeFileResponse(utterance, media_type, session.intake.reserve())
    return UtteranceResponse(utterance, audio_chunks, media_type)


async def _server_sent_events(utterance: Utterance) -> AsyncGenerator[bytes, None]:
    has_begun = False
    try:
        async for event in utterance:
            if isinstance(event, AudioChunk):
                has_begun = True
                yield _event("delta", audio=base64.b64encode(event.data).decode())
            elif isinstance(event, WordTimes):
                has_begun = True
                yield _event("word_times", **asdict(event))
            elif isinstance(event, Finished):
                usage = {
                    "input_tokens": event.num_text_tokens,
                    "output_tokens": event.num_speech_tokens,
                    "total_tokens": event.num_text_tokens + event.num_speech_tokens,
                }
                yield _event("done", usage=usage, reason=event.reason, warnings=event.warnings)
    except CosyVoiceError as error:
        if has_begun:
            yield _event("error", error=describe(error))
        raise


def _event(kind: str, **fields: object) -> bytes:
    return f"data: {json.dumps({'type': f'speech.audio.{kind}', **fields})}\n\n".encode()
