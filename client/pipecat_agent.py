"""A Pipecat pipeline whose user cuts in. It needs the extra `pipecat`, and no cloud service.

Usage: python client/pipecat_agent.py [HOST:PORT]
"""

import asyncio
import re
import sys
import time
import wave

from loguru import logger
from pipecat.frames.frames import (
    InterruptionFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    OutputAudioRawFrame,
    StartFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from cosyvoice_vllm.integrations.pipecat import CosyVoiceTTSService

REPLY = "Your order will arrive on Thursday between nine and eleven. Is there anything else?"


class Speaker(BaseOutputTransport):
    """Stands for your transport's output. It takes audio at the pace of a sound card."""

    def __init__(self) -> None:
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played = bytearray()
        self._free_at = 0.0

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        seconds = frame.num_frames / frame.sample_rate
        self._free_at = max(self._free_at, time.monotonic() - seconds) + seconds
        await asyncio.sleep(self._free_at - time.monotonic())
        self.played += frame.audio
        return True


async def main(address: str = "127.0.0.1:50000") -> None:
    context = LLMContext()
    speaker = Speaker()
    tts = CosyVoiceTTSService(address, timeout=60)  # a server on a CPU may need that long
    errors = []
    tts.add_event_handler("on_error", lambda _, frame: errors.append(frame.error))
    worker = PipelineWorker(Pipeline([tts, speaker, LLMAssistantAggregator(context)]))
    runner = WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())

    # The frames that your LLM service would send.
    tokens = map(LLMTextFrame, re.findall(r"\s*\S+", REPLY))
    await worker.queue_frames([LLMFullResponseStartFrame(), *tokens, LLMFullResponseEndFrame()])

    while not errors and len(speaker.played) // 2 <= 2 * speaker.sample_rate:
        await asyncio.sleep(0.02)
    await worker.queue_frame(InterruptionFrame())  # the user cuts in after two seconds
    await worker.stop_when_done()
    await running
    if errors:
        sys.exit(errors[0])

    with wave.open("pipecat.wav", "wb") as file:
        file.setparams((1, 2, speaker.sample_rate, 0, "NONE", ""))
        file.writeframes(speaker.played)
    print(f"Heard, as in pipecat.wav: {context.messages[-1]['content']}")


if __name__ == "__main__":
    logger.remove()  # Pipecat logs every step
    logger.add(sys.stderr, level="WARNING")
    asyncio.run(main(*sys.argv[1:]))
