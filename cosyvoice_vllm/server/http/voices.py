"""Serves the routes that list, add and remove voices."""

import asyncio
import time
from dataclasses import asdict
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import BaseModel

from cosyvoice_vllm.server.http.bodies import BoundedRoute
from cosyvoice_vllm.server.http.guard import CurrentSession
from cosyvoice_vllm.voices import VoiceLibrary
from cosyvoice_vllm.voices.voice_file import describe


class Voice(BaseModel):
    """A voice that the caller may use."""

    object: str = "audio.voice"
    id: str
    name: str
    source: str
    transcript: str
    prompt_seconds: float
    is_default: bool
    warnings: list[str]


class AddedVoice(Voice):
    """A voice that has just been stored."""

    created_at: int


class RemovedVoice(BaseModel):
    """A voice that has just been deleted."""

    object: str = "audio.voice.deleted"
    id: str
    deleted: bool = True


class VoiceList(BaseModel):
    """The caller's voices, and whether it may add more."""

    object: str = "list"
    data: list[Voice]
    voices: list[Voice]  # the same, where Open WebUI looks
    can_store: bool


class CheckedClip(BaseModel):
    """How much of a clip would be used, and what is doubtful about it."""

    prompt_seconds: float
    warnings: list[str]


router = APIRouter(prefix="/v1/audio/voices", tags=["Voices"], route_class=BoundedRoute)


@router.get("", response_model=VoiceList)
async def list_voices(session: CurrentSession) -> Response:
    """List the voices, with the default one first."""
    await session.slot.wait()
    listing = await asyncio.to_thread(_listing, session.voices)
    return Response(listing, media_type="application/json")


@router.post("")
async def add_voice(
    session: CurrentSession,
    name: Annotated[str, Form()],
    audio_sample: UploadFile,
    ref_text: Annotated[str, Form(description="What the clip says")] = "",
    replace: Annotated[bool, Form(description="Overwrite a voice of this name")] = False,
) -> AddedVoice:
    """Store a voice made from a clip. The server needs `--voice-dir`."""
    await session.slot.wait()
    clip = await audio_sample.read()
    add = partial(session.voices.add, name, clip, ref_text, replace=replace)
    info = await session.intake.make_voices(add)
    return AddedVoice(id=info.name, created_at=int(time.time()), **asdict(info))


@router.post("/check")
async def check_clip(
    session: CurrentSession,
    audio_sample: UploadFile,
    ref_text: Annotated[str, Form(description="What the clip says")] = "",
) -> CheckedClip:
    """Check whether a clip makes a voice. Nothing is stored."""
    await session.slot.wait()
    clip = await audio_sample.read()
    voice = await session.intake.make_voices(partial(session.voices.from_clip, clip, ref_text))
    return CheckedClip(**asdict(describe("", voice, "clip")))


@router.delete("/{name:path}")
async def remove_voice(name: str, session: CurrentSession) -> RemovedVoice:
    """Delete a stored voice."""
    await session.slot.wait()
    await asyncio.to_thread(session.voices.remove, name)
    return RemovedVoice(id=name)


def _listing(library: VoiceLibrary) -> str:
    voices = [Voice(id=info.name, **vars(info)) for info in library.list()]
    return VoiceList(data=voices, voices=voices, can_store=library.can_store).model_dump_json()
