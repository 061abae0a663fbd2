"""An agent in each framework, with one face for the tests. Its LLM says what a test gives it."""

import asyncio
import re
import time

from livekit import agents
from livekit.agents.voice.agent_session import SessionConnectOptions
from pipecat.frames import frames
from pipecat.metrics.metrics import TTFBMetricsData, TTSUsageMetricsData
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.workers.runner import WorkerRunner

from client import livekit_agent, pipecat_agent
from cosyvoice_vllm.integrations.livekit import TTS
from cosyvoice_vllm.integrations.pipecat import CosyVoiceTTSService

RATE = 16000
PATIENCE = 90  # bounds a failing test; it is no measure of speed


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)


class Agent:
    def __init__(self):
        self.errors = []  # those that cost a turn
        self.first_audio_seconds = []
        self.num_characters = 0

    @property
    def num_played(self):
        return len(self.speaker.played) // 2

    async def write(self, text):
        for token in re.findall(r"\s?\S{1,4}|\s", text):
            await self.send(token)

    async def say(self, text):
        await self.begin()
        await self.write(text)
        await self.end()


class PipecatAgent(Agent):
    def __init__(self, address, timeout=PATIENCE, **arguments):
        super().__init__()
        self.tts = CosyVoiceTTSService(address, timeout=timeout, **arguments)
        self.speaker = pipecat_agent.Speaker()
        self.context = LLMContext()
        self.assistant = LLMAssistantAggregator(self.context)
        self.frames = []  # that the assistant has taken in
        params = PipelineParams(
            audio_out_sample_rate=RATE,
            enable_metrics=True,
            enable_usage_metrics=True,
            send_initial_empty_metrics=False,
        )
        pipeline = Pipeline([self.tts, self.speaker, self.assistant])
        self.worker = PipelineWorker(pipeline, params=params, enable_rtvi=False)
        self.tts.add_event_handler("on_error", lambda _, frame: self.errors.append(frame))
        self.assistant.add_event_handler("on_after_process_frame", self._note)
        self.output = bytearray()  # Pipecat's transport drops up to 40 ms of it in a long gap
        self.speaker.add_event_handler("on_before_process_frame", self._note_audio)

    async def __aenter__(self):
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(self.worker)
        self.running = asyncio.create_task(runner.run())
        await until(lambda: self.frames)
        return self

    async def __aexit__(self, *error):
        await self.worker.cancel()
        await self.running

    @property
    def history(self):
        return [message["content"] for message in self.context.messages]

    @property
    def error_kinds(self):
        return [frame.category.name for frame in self.errors]

    async def begin(self):
        await self.worker.queue_frame(frames.LLMFullResponseStartFrame())

    async def send(self, token):
        await self.worker.queue_frame(frames.LLMTextFrame(token))

    async def end_text(self):
        await self.worker.queue_frame(frames.LLMFullResponseEndFrame())

    async def end(self):
        await self.pass_through(frames.LLMFullResponseEndFrame())
        await self.pass_through(frames.DataFrame())  # it follows the audio

    async def interrupt(self):
        await self.pass_through(frames.InterruptionFrame())

    async def set_voice(self, voice):
        delta = self.tts.Settings(voice=voice)
        await self.worker.queue_frame(frames.TTSUpdateSettingsFrame(delta=delta))

    async def pass_through(self, frame):
        await self.worker.queue_frame(frame)
        await until(lambda: any(seen is frame for seen in self.frames))

    def _note_audio(self, _, frame):
        if isinstance(frame, frames.TTSAudioRawFrame):
            self.output += frame.audio

    def _note(self, _, frame):
        self.frames.append(frame)
        for data in frame.data if isinstance(frame, frames.MetricsFrame) else ():
            if isinstance(data, TTFBMetricsData):
                self.first_audio_seconds.append(data.value)
            elif isinstance(data, TTSUsageMetricsData):
                self.num_characters += data.value


class LiveKitAgent(Agent):
    def __init__(self, address, timeout=PATIENCE, **arguments):
        super().__init__()
        self.tts = TTS(address, sample_rate=RATE, **arguments)
        self.speaker = livekit_agent.Speaker()
        self.output = self.speaker.played
        retries = agents.APIConnectOptions(timeout=timeout, max_retry=1)
        self.session = agents.AgentSession(
            tts=self.tts,
            use_tts_aligned_transcript=True,
            tts_text_transforms=None,
            vad=None,
            turn_handling={"turn_detection": "manual"},
            conn_options=SessionConnectOptions(tts_conn_options=retries),
        )
        self.tts.on("error", lambda event: event.recoverable or self.errors.append(event))
        self.tts.on("metrics_collected", self._note)

    async def __aenter__(self):
        self.outputs = livekit_agent.connect(self.session, self.speaker)
        await self.session.start(agents.Agent(instructions=""))
        return self

    async def __aexit__(self, *error):
        await self.session.aclose()
        await self.outputs.aclose()
        await self.tts.aclose()

    @property
    def history(self):
        return [message.text_content for message in self.session.history.messages()]

    @property
    def error_kinds(self):
        errors = [event.error for event in self.errors]
        return [getattr(error, "status_code", type(error).__name__) for error in errors]

    async def begin(self):
        self.tokens = agents.utils.aio.Chan()
        self.speech = self.session.say(self.tokens)

    async def send(self, token):
        self.tokens.send_nowait(token)

    async def end_text(self):
        self.tokens.close()

    async def end(self):
        await self.end_text()
        await until(self.speech.done)

    async def interrupt(self):
        await self.session.interrupt()

    async def set_voice(self, voice):
        self.tts.update_options(voice=voice)

    def _note(self, metrics):
        self.first_audio_seconds.append(metrics.ttfb)
        self.num_characters += metrics.characters_count
