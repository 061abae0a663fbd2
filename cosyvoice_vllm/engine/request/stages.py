"""What all requests share."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.options import Options, Output
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.rendering.no_audio import NoRenderer
from cosyvoice_vllm.engine.rendering.renderer import Renderer
from cosyvoice_vllm.engine.request.prompted_text import new_text_stream
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.segment_reader import SegmentReader
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.engine.words.heads import HeadFinder
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.text import TextStream, Tokenizer


@dataclass(frozen=True)
class Stages:
    folder: ModelFolder
    tokenizer: Tokenizer
    pronunciations: Mapping[str, str]
    text_threads: TextThreads
    prompts: Prompts
    backend: Backend
    versions: Versions
    renderer: Renderer | None  # None with --tokens-only
    lm_watch: LmWatch
    heads: HeadFinder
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

    async def segment_reader(self, utterance: Utterance) -> SegmentReader:
        options, lane = utterance.options, partial(self.text_threads.lane, utterance.priority)
        if self.pronunciations or options.pronunciations:  # too slow to compile for the loop
            loop = asyncio.get_running_loop()
            stream = await loop.run_in_executor(lane(), self.text_stream, options)
        else:
            stream = self.text_stream(options)
        return SegmentReader(utterance, stream, self.tokenizer, lane())

    def text_stream(self, options: Options) -> TextStream:
        return new_text_stream(
            self.folder.family,
            language=options.language,
            normalize=options.normalize,
            pronunciations={**self.pronunciations, **options.pronunciations},
        )
