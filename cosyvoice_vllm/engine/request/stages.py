"""What all requests share."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.options import Options, Output
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.rendering.no_audio import NoRenderer
from cosyvoice_vllm.engine.rendering.renderer import Renderer
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.text_input import SegmentReader, TextInput
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.text import TextStream, Tokenizer


@dataclass(frozen=True)
class Stages:
    folder: ModelFolder
    tokenizer: Tokenizer
    pronunciations: Mapping[str, str]
    text_threads: Executor
    prompts: Prompts
    backend: Backend
    versions: Versions
    renderer: Renderer | None  # None with --tokens-only
    lm_watch: LmWatch
    spare_lm: AbstractAsyncContextManager[None]  # a place in the LM that no listener needs

    @property
    def config(self) -> ModelConfig:
        return self.folder.config

    def renderer_for(self, options: Options) -> Renderer | NoRenderer:
        if options.output == Output.TOKENS:
            return NoRenderer()
        if self.renderer is None:
            raise ConfigurationError(
                "With --tokens-only there is no audio: ask for the output tokens, or a rollout."
            )
        return self.renderer

    async def segment_reader(self, source: TextInput, options: Options) -> SegmentReader:
        if self.pronunciations or options.pronunciations:  # too slow to compile for the loop
            loop = asyncio.get_running_loop()
            stream = await loop.run_in_executor(self.text_threads, self.text_stream, options)
        else:
            stream = self.text_stream(options)
        return SegmentReader(source, stream, self.tokenizer, self.text_threads)

    def text_stream(self, options: Options) -> TextStream:
        return TextStream(
            language=options.language,
            normalize=options.normalize,
            pronunciations={**self.pronunciations, **options.pronunciations},
        )
