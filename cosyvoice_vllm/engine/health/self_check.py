"""The test sentence, which catches faults that give NaN or silence and raise no error."""

import time

import numpy as np
import torch

from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.checkpoint.families import COSYVOICE2
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.events import AudioChunk
from cosyvoice_vllm.core.options import Options, Output, Priority
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.pipeline import Pipeline
from cosyvoice_vllm.engine.request.stages import Stages

_TEXT = "The server is ready to speak."
_SILENCE_RMS = 1e-3
_MAX_TOKENS = 50
_FEW_STEPS = 3  # of the flow, below which we recommend no fewer
_LEAST_SECONDS = 0.6  # nobody says the sentence faster


async def check_speech(stages: Stages, priority: Priority) -> None:
    """Speak a short sentence through every stage, and raise `EngineError` if it is unsound."""
    output = Output.TOKENS if stages.renderer is None else Output.AUDIO
    options = Options(
        output=output,
        trim_silence=False,
        encoding=Encoding.PCM_F32,
        seed=0,
        max_tokens=_MAX_TOKENS,
        priority=priority,
    )
    utterance = Utterance(stages.loop, "check", options, _TEXT)
    finished = await Pipeline(stages, utterance).speak()
    utterance.mailbox.put(finished)
    seconds = finished.num_speech_tokens * stages.config.token_seconds
    if seconds < _LEAST_SECONDS:
        raise EngineError(f"The test sentence came out only {seconds:.2f} s long.")
    if output == Output.TOKENS:  # there is no scheduler to measure the LM
        elapsed = time.monotonic() - utterance.listener.opened_at
        stages.lm_watch.costs.record(1, elapsed / finished.num_speech_tokens)
        return
    data = b"".join(event.data for event in utterance if isinstance(event, AudioChunk))
    if np.sqrt(np.mean(from_pcm(data, Encoding.PCM_F32) ** 2)) < _SILENCE_RMS:
        raise EngineError("The test sentence came out silent.")


def slowness_notice(stages: Stages) -> str | None:
    """After the test sentence: if a stream is slower than real time, say so and what helps."""
    if stages.renderer is None:
        return None
    config = stages.config
    hardware = stages.hardware
    flow = stages.renderer.block_seconds / (config.flow.block_tokens * config.token_seconds)
    lm = stages.lm_watch.costs.seconds(1) / config.token_seconds
    if max(flow, lm) <= 1:
        return None
    cures = ["a faster GPU"] if hardware.is_gpu else ["a GPU", "more free cores"]
    if flow > 1 and stages.folder.family != COSYVOICE2:
        cures.append(COSYVOICE2.name)
    if flow > 1 and hardware.flow_steps > _FEW_STEPS:
        cures.append(f"fewer --flow-steps (now {hardware.flow_steps})")
    if lm > 1 and hardware.packed_dtype == torch.float16:
        cures.append("--quantization int8")
    return (
        f"This server is slower than real time, so live streams will have gaps: a second of speech "
        f"takes the flow {flow:.2f} s and the LM {lm:.2f} s, side by side. What would help: "
        f"{', '.join(cures)}. See docs/performance.md."
    )
