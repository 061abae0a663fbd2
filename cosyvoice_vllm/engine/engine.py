"""A loaded model that serves any number of utterances at once."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace

import torch
from prometheus_client import generate_latest

from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.info import EngineInfo
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.settings import IN_PROCESS, Limits, Settings
from cosyvoice_vllm.engine.fingerprints import Fingerprints
from cosyvoice_vllm.engine.hardware import dtype_name
from cosyvoice_vllm.engine.health.self_check import slowness_notice
from cosyvoice_vllm.engine.request.handles import UnaryCall, Utterance
from cosyvoice_vllm.engine.request.pipeline import Pipeline
from cosyvoice_vllm.engine.segment import checked_tokens
from cosyvoice_vllm.engine.startup import start_stages
from cosyvoice_vllm.engine.supervisor import STOPPED, Supervisor
from cosyvoice_vllm.engine.training.calls import Training

_log = logging.getLogger(__name__)


class Engine:
    """The loaded model, behind every transport and tool. Any thread may call it.

    The constructor returns once it has verified the networks and spoken a test sentence.
    """

    def __init__(
        self,
        settings: Settings,
        limits: Limits = IN_PROCESS,
        report: Callable[[str], None] | None = None,
    ) -> None:
        """Load the model. With a server's limits, the engine also logs each request.

        With `report`, it verifies the networks afresh, and hands over each finding as a line.
        """
        self._is_closed = False
        with ExitStack() as resources:  # which frees what is loaded if the rest fails
            stages = self._stages = start_stages(settings, limits, report, resources)
            self._loop = stages.loop
            self._supervisor = Supervisor(stages)
            resources.callback(lambda: self._loop.run(self._supervisor.stop()))
            self._loop.run(self._supervisor.start())
            if limits != IN_PROCESS:  # a program that wants no word times need not wait for this
                self._loop.run(stages.heads.head(weights_version=0))
                if notice := slowness_notice(stages):
                    _log.warning("%s", notice)
            self._resources = resources.pop_all()
        self._fingerprints = Fingerprints(stages)
        self.voices = stages.prompts.voices
        self.training = Training(stages, self._supervisor)

    @property
    def failure(self) -> str | None:
        """Why the engine has died. Closing it is no failure."""
        return self._supervisor.failure

    @property
    def is_healthy(self) -> bool:
        """Whether it is neither closed nor dead."""
        return not (self._is_closed or self.failure)

    @property
    def not_ready(self) -> str | None:
        """Why new requests had better go elsewhere, or None if it is ready."""
        return STOPPED if self._is_closed else self._supervisor.not_ready

    def speak(
        self,
        options: Options,
        text: str | None = None,
        *,
        may_be_silent: bool = False,
        caller: Caller = DEFAULT_CALLER,
    ) -> Utterance:
        """Start speaking, and return the utterance's handle.

        To stream text, omit `text` and call the handle's `append` and `end`. With
        `may_be_silent`, text that holds nothing to speak is no error, and gives no speech.
        """
        utterance = Utterance(self._loop, "speak", options, text, may_be_silent, caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).speak())
        return utterance

    def decode(
        self,
        options: Options,
        segments: Sequence[Sequence[int]],
        *,
        caller: Caller = DEFAULT_CALLER,
    ) -> Utterance:
        """Start turning the caller's speech tokens into audio."""
        if not len(segments):
            raise InvalidRequestError("There are no speech tokens to decode.")
        num_speech = self._stages.config.lm.vocabulary.num_speech
        tokens = [checked_tokens(own, num_speech) for own in segments]
        utterance = Utterance(self._loop, "decode", options, caller=caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).decode(tokens))
        return utterance

    def convert(
        self, options: Options, clip: bytes, *, caller: Caller = DEFAULT_CALLER
    ) -> Utterance:
        """Start saying what a recording says, in the voice that the options give."""
        utterance = Utterance(self._loop, "convert", options, caller=caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).convert(clip))
        return utterance

    def fingerprint(
        self, options: Options, text: str, *, caller: Caller = DEFAULT_CALLER
    ) -> Future[str]:
        """Start computing a digest that changes whenever the request would be read otherwise."""
        call = UnaryCall[str](self._loop, "fingerprint", caller)
        options = replace(options, priority=call.priority)
        utterance = Utterance(self._loop, call.kind, options, text, caller=caller)
        self._supervisor.submit(call, lambda: self._fingerprints.of(utterance))
        return call.future

    def info(self) -> EngineInfo:
        """What is loaded, and how busy it is. It blocks, so it is not for the event loop."""
        if self._is_closed:
            raise UnavailableError(STOPPED)
        return self._loop.run(self._info())

    def metrics(self) -> bytes:
        """The metrics, in Prometheus's text format. It blocks, as `info` does."""
        if not self._is_closed:
            self._loop.run(self._set_gauges())
        return generate_latest(self._stages.metrics.registry)

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and wait so long for the open ones to be done and read."""
        if self.is_healthy:
            self._loop.run(self._supervisor.drain(seconds))

    def close(self) -> None:
        """Fail all open requests, and free the model and the threads."""
        self._is_closed = True
        self._resources.close()

    async def _set_gauges(self) -> None:
        metrics = self._stages.metrics
        info = await self._info()
        metrics.active_streams.set(info.num_utterances)
        metrics.lm_requests.set(info.num_lm_requests)
        metrics.pages.set(info.num_pages)
        metrics.pages_in_use.set(info.num_pages_in_use)
        if self._stages.renderer:
            self._stages.renderer.set_gauges()

    async def _info(self) -> EngineInfo:
        hardware = self._stages.hardware
        renderer = self._stages.renderer
        num_pages, num_pages_in_use = renderer.count_pages() if renderer else (0, 0)
        return EngineInfo(
            model=str(self._stages.settings.model_dir),
            backend=hardware.backend,
            device=torch.cuda.get_device_name(hardware.device) if hardware.is_gpu else "cpu",
            lm_dtype=dtype_name(hardware.lm_weight_dtype),
            acoustic_dtype=dtype_name(hardware.acoustic_dtype),
            sample_rate=self._stages.config.sample_rate,
            num_utterances=self._supervisor.num_utterances,
            num_lm_requests=self._stages.backend.num_requests,
            num_pages=num_pages,
            num_pages_in_use=num_pages_in_use,
            vocoder_dtype=dtype_name(hardware.vocoder_weight_dtype),
            lm_worker=hardware.lm_worker,
            arrangement=hardware.arrangement,
            has_plain_ops=hardware.has_plain_ops,
            clip_device=self.voices.clip_device,
            fallbacks=self._stages.fallbacks,
        )
