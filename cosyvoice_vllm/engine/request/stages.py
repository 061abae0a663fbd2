"""The loaded stages, which all requests share."""

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.options import Options, Output
from cosyvoice_vllm.core.settings import Limits, Settings
from cosyvoice_vllm.engine.cores import Cores
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.health.telemetry import Metrics
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.renderer import Renderer
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.segment_reader import SegmentReader
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.engine.words.heads import HeadFinder
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.text import OmissionWarnings, TextStream, Tokenizer


@dataclass(frozen=True)
class Stages:
    """Everything that a request needs of the engine, from the tokenizer to the renderer."""

    settings: Settings
    limits: Limits
    hardware: Hardware
    fallbacks: tuple[str, ...]  # the safer choices that the verification took
    loop: LoopThread
    folder: ModelFolder
    tokenizer: Tokenizer
    text_threads: TextThreads
    prompts: Prompts
    backend: Backend
    versions: Versions
    renderer: Renderer | None  # None with --tokens-only
    lm_watch: LmWatch
    cores: Cores
    metrics: Metrics
    heads: HeadFinder
    spare_lm: AbstractAsyncContextManager[None]  # a place in the LM that no listener needs

    @property
    def config(self) -> ModelConfig:
        """The model's sizes and special tokens."""
        return self.folder.config

    def renderer_for(self, options: Options) -> Renderer | None:
        """The renderer, or None for a request that wants only tokens."""
        if options.output == Output.TOKENS:
            return None
        if self.renderer is None:
            raise ConfigurationError(
                "With --tokens-only there is no audio: ask for the output tokens, or a rollout."
            )
        return self.renderer

    async def segment_reader(self, utterance: Utterance) -> SegmentReader:
        """Open the reader of an utterance's text."""
        options = utterance.options
        lane = partial(self.text_threads.lane, utterance.priority)
        omissions = OmissionWarnings()
        if self.settings.pronunciations or options.pronunciations:  # slow to compile
            loop = asyncio.get_running_loop()
            stream = await loop.run_in_executor(lane(), self.text_stream, options, omissions)
        else:
            stream = self.text_stream(options, omissions)
        return SegmentReader(utterance, stream, omissions, self.tokenizer, lane())

    def text_stream(self, options: Options, omissions: OmissionWarnings) -> TextStream:
        """A text normaliser with a request's options, and the server's pronunciations."""
        return TextStream(
            language=options.language,
            normalize=options.normalize,
            pronunciations={**self.settings.pronunciations, **options.pronunciations},
            voice_tags=options.voice_tags,
            opening=True,
            extended=self.tokenizer.is_extended,
            added_tokens=self.tokenizer.added_tokens,
            on_omission=omissions.add,
        )
