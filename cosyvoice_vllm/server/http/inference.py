"""The routes of CosyVoice's own FastAPI server."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response, UploadFile

from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.server.http.bodies import BoundedRoute
from cosyvoice_vllm.server.http.guard import CurrentCaller
from cosyvoice_vllm.server.http.streaming import UtteranceResponse, audio_chunks
from cosyvoice_vllm.server.model_slot import ModelSlot

_MEDIA_TYPE = "audio/pcm"

Field = Annotated[str, Form()]
Choices = dict[str, Any]  # the options that set the voice and the mode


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


_ROUTES: dict[str, Callable[..., Awaitable[Choices]]] = {
    "inference_sft": _sft,
    "inference_zero_shot": _zero_shot,
    "inference_cross_lingual": _cross_lingual,
    "inference_instruct": _instruct,
    "inference_instruct2": _instruct2,
}


def make_router(slot: ModelSlot) -> APIRouter:
    """Return one /inference_* route for each of CosyVoice's modes."""
    router = APIRouter(
        tags=["CosyVoice"],
        route_class=BoundedRoute,
        default_response_class=Response,
        responses={200: {"content": {_MEDIA_TYPE: {}}}},
    )
    for name, read_choices in _ROUTES.items():
        endpoint = _endpoint(slot, read_choices)
        router.post(f"/{name}", name=name)(endpoint)
        # CosyVoice's sample client sends GET with a body, which OpenAPI cannot describe.
        router.get(f"/{name}", include_in_schema=False)(endpoint)
    return router


def _endpoint(
    slot: ModelSlot, read_choices: Callable[..., Awaitable[Choices]]
) -> Callable[..., Awaitable[Response]]:
    async def speak(
        caller: CurrentCaller,
        tts_text: Field,
        choices: Annotated[Choices, Depends(read_choices)],
        stream: Annotated[bool, Form()] = False,
        speed: Annotated[float, Form()] = 1.0,
        volume: Annotated[float, Form()] = 1.0,
        trim_silence: Annotated[bool | None, Form()] = None,
    ) -> Response:
        """16-bit samples at the model's rate, without a header. GET works too."""
        options = Options(
            **choices, streaming=stream, speed=speed, volume=volume, trim_silence=trim_silence
        )
        utterance = (await slot).speak(options, tts_text, caller=caller)
        return UtteranceResponse(utterance, audio_chunks, _MEDIA_TYPE)

    return speak
