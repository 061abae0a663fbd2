"""Tells a caller who has kept some audio whether the same request would now be read otherwise."""

import asyncio
import hashlib
import secrets
from functools import cached_property

from cosyvoice_vllm.checkpoint.prompt_format import LmPrompt
from cosyvoice_vllm.core.settings import DEFAULT_FLOW_STEPS
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.prompts import Cast, Role
from cosyvoice_vllm.engine.request.stages import Stages


class Fingerprints:
    """Computes digests of requests, by which a batch knows which of its audio is still valid."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._run = secrets.token_hex()  # stands for weights that were loaded while it ran

    async def of(self, utterance: Utterance) -> str:
        """A digest of the weights, the voices, and the text as the model would be given it."""
        stages = self._stages
        options = utterance.options
        digest = hashlib.sha256(await asyncio.shield(self._folder_digest))
        async with stages.versions.hold(options) as policy:
            if policy.adapter or policy.weights_version:
                digest.update(repr((self._run, policy.adapter, policy.weights_version)).encode())
        cast = Cast(stages.prompts, options, utterance.caller)
        reader = await stages.segment_reader(utterance)
        await reader.has_more()
        own = await cast.role(None, reader.stream.opening)
        usual = _conditioning(own, own.prompt)
        while await reader.has_more():
            if pause := reader.take_pause():
                digest.update(repr(pause).encode())
                continue
            role = await cast.role(reader.voice, reader.stream.opening)
            reading = await reader.take()
            digest.update(repr(reading.ids).encode())
            conditioning = _conditioning(role, role.prompt_for(reading.text))
            if conditioning != usual:
                digest.update(conditioning)
        digest.update(usual)
        return digest.hexdigest()

    @cached_property
    def _folder_digest(self) -> asyncio.Future[bytes]:
        """The digest of the weights. It takes seconds, so it is made once, at the first request."""
        return asyncio.ensure_future(asyncio.to_thread(self._read_weights))

    def _read_weights(self) -> bytes:
        settings = self._stages.settings
        digest = hashlib.sha256()
        for path in self._stages.folder.weight_files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        # The defaults add nothing, so that stored digests stay valid.
        if settings.quantization == "int8":
            digest.update(b"int8")
        if settings.flow_steps != DEFAULT_FLOW_STEPS:
            digest.update(f"flow_steps={settings.flow_steps}".encode())
        return digest.digest()


def _conditioning(role: Role, prompt: LmPrompt) -> bytes:
    """What a segment's speech depends on besides its text. Stored digests rely on this form."""
    return repr((role.key, prompt.instruction, prompt.transcript)).encode()
