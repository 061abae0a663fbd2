"""Tells a caller who has kept some audio whether the same request would now be read otherwise."""

import asyncio
import hashlib
import secrets
from functools import cached_property

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine.request.progress import Progress
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.request.text_input import TextInput

_WEIGHTS = ("llm.pt", "flow.pt", "hift.pt")


class Fingerprints:
    """Lives on the engine's loop."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._run = secrets.token_hex()  # stands for weights that were loaded while it ran

    async def of(self, options: Options, text: str) -> str:
        """A digest of the weights, the voice, and the text as the model would be given it."""
        stages = self._stages
        digest = hashlib.sha256(await asyncio.shield(self._folder_digest))
        async with stages.versions.hold(options) as policy:
            if policy.adapter or policy.weights_version:
                digest.update(repr((self._run, policy.adapter, policy.weights_version)).encode())
        voice = await stages.prompts.voice(options)
        digest.update(repr((voice.key, voice.transcript, voice.transcript_ids)).encode())
        source = TextInput(Progress())
        source.append(text)
        source.end()
        reader = await stages.segment_reader(source, options)
        while await reader.has_segment():
            ids, _ = await reader.take()
            digest.update(repr(ids).encode())
        return digest.hexdigest()

    @cached_property
    def _folder_digest(self) -> asyncio.Future[bytes]:
        """It takes seconds, so it is made once, and only if someone asks."""
        return asyncio.ensure_future(asyncio.to_thread(self._read_weights))

    def _read_weights(self) -> bytes:
        digest = hashlib.sha256()
        for name in _WEIGHTS:
            with (self._stages.folder.path / name).open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.digest()
