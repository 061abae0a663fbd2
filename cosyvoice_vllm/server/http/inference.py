"""Serves the /inference_* routes of CosyVoice's own FastAPI server."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response, UploadFile

from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.server.http.bodies import BoundedRoute
from cosyvoice_vllm.server.http.guard import CurrentSession
from cosyvoice_vllm.server.http.streaming import UtteranceResponse, audio_chunks

_MEDIA_TYPE = "audio/pcm"

Field = Annotated[str, Form()]
Choices = dict[str, Any]  # the options that set the voice and the mode


router = APIRouter(
    tags=["CosyVoice"],
    route_class=BoundedRoute,
    default_response_class=Response,
    responses={200: {"content": {_MEDIA_TYPE: {}}}},
)


def _route(name: str, read_choices: Callable[..., Awaitable[Choices]]) -> None:
    """Add the route of one of CosyVoice's modes. `read_choices` takes the mode's own fields."""

    # CosyVoice's sample client sends GET with a body, which OpenAPI cannot describe.
    @router.get(f"/{name}", include_in_schema=False)
    @router.post(f"/{name}", name=name)
    async def speak(
        session: CurrentSession,
        tts_text: Field,
        choices: Annotated[Choices, Depends(read_choices)],
        stream: Annotated[bool, Form()] = False,
        speed: Annotated[float, Form()] = 1.0,
        volume: Annotated[float, Form()] = 1.0,
        trim_silence: Annotated[bool | None, Form()] = None,
    ) -> Response:
        """Speak a text, as 16-bit samples at the model's rate, without a header. GET works too."""
        options = Options(
            **choices, streaming=stream, speed=speed, volume=volume, trim_silence=trim_silence
        )
        await session.slot.wait()
        utterance = session.engine.speak(options, tts_text, caller=session.caller)
        return UtteranceResponse(utterance, audio_chunks, _MEDIA_TYPE)


async def _sft(spk_id: Field) -> Choices:
    return {"mode": Mode.SPEAKER, "voice": spk_id}


async def _cross_lingual(prompt_wav: UploadFile) -> Choices:
    return {"mode": Mode.CROSS_LINGUAL, "reference_audio": await prompt_wav.read()}


async def _zero_shot(prompt_text: Field, prompt_wav: UploadFile) -> Choices:
    clip = await prompt_wav.read()
    return {"mode": Mode.ZERO_SHOT, "reference_audio": clip, "reference_text": prompt_text}


async def _instruct(spk_id: Field, instruct_text: Field) -> Choices:
    return {"mode": Mode.INSTRUCT, "voice": spk_id, "instruction": instruct_text}


async def _instruct2(instruct_text: Field, prompt_wav: UploadFile) -> Choices:
    clip = await prompt_wav.read()
    return {"mode": Mode.INSTRUCT, "reference_audio": clip, "instruction": instruct_text}


_route("inference_sft", _sft)
_route("inference_zero_shot", _zero_shot)
_route("inference_cross_lingual", _cross_lingual)
_route("inference_instruct", _instruct)
_route("inference_instruct2", _instruct2)
