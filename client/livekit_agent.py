"""A LiveKit session whose user cuts in. It needs the extra `livekit`, and no cloud service.

Usage: python client/livekit_agent.py [HOST:PORT]
"""

import asyncio
import re
import sys
import time
import wave
from collections.abc import AsyncIterator

from livekit import rtc
from livekit.agents import Agent, AgentSession, APIConnectOptions
from livekit.agents.voice import TranscriptSynchronizer, io
from livekit.agents.voice.agent_session import SessionConnectOptions

from cosyvoice_vllm.integrations.livekit import TTS

REPLY = "Your order will arrive on Thursday between nine and eleven. Is there anything else?"


class Speaker(io.AudioOutput):
    """Stands for a room's audio output. It takes audio at the pace of a sound card."""

    def __init__(self) -> None:
        super().__init__(label="Speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self.played = bytearray()
        self._frames: asyncio.Queue[rtc.AudioFrame | None] = asyncio.Queue()
        self._playing: asyncio.Task[None] | None = None
        self._position = 0.0

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        if self._playing is None:
            self.on_playback_started(created_at=time.time())
            self._playing = asyncio.create_task(self._play())
            self._playing.add_done_callback(self._finish)
        self._frames.put_nowait(frame)

    def flush(self) -> None:
        super().flush()
        if self._playing:
            self._frames.put_nowait(None)

    def clear_buffer(self) -> None:
        if self._playing:
            self._playing.cancel()

    async def _play(self) -> None:
        free_at = 0.0
        while frame := await self._frames.get():
            free_at = max(free_at, time.monotonic() - frame.duration) + frame.duration
            await asyncio.sleep(free_at - time.monotonic())
            self.played += frame.data
            self._position += frame.duration

    def _finish(self, playing: asyncio.Task[None]) -> None:
        self.on_playback_finished(playback_position=self._position, interrupted=playing.cancelled())
        self._frames = asyncio.Queue()
        self._playing = None
        self._position = 0.0


def connect(session: AgentSession, speaker: Speaker) -> TranscriptSynchronizer:
    """What starting a session in a room does by itself."""
    outputs = TranscriptSynchronizer(next_in_chain_audio=speaker, next_in_chain_text=None)
    session.output.audio = outputs.audio_output
    session.output.transcription = outputs.text_output
    return outputs


async def reply() -> AsyncIterator[str]:
    """Stands for your LLM."""
    for token in re.findall(r"\s*\S+", REPLY):
        yield token


async def main(address: str = "127.0.0.1:50000") -> None:
    speaker = Speaker()
    tts = TTS(address)
    session = AgentSession(
        tts=tts,
        use_tts_aligned_transcript=True,
        tts_text_transforms=None,  # LiveKit's Markdown filter holds back a sentence's full stop
        vad=None,  # there is no microphone here
        turn_handling={
            "turn_detection": "manual",
            "interruption": {"resume_false_interruption": False},  # the speaker cannot pause
        },
        # A server on a CPU may need that long.
        conn_options=SessionConnectOptions(
            tts_conn_options=APIConnectOptions(timeout=60, max_retry=1)
        ),
    )
    errors = []
    tts.on("error", lambda event: event.recoverable or errors.append(event.error.message))
    outputs = connect(session, speaker)
    async with tts, session:
        await session.start(Agent(instructions=""))
        session.say(reply())
        while not errors and len(speaker.played) // 2 <= 2 * tts.sample_rate:
            await asyncio.sleep(0.02)
        await session.interrupt()  # the user cuts in after two seconds
    await outputs.aclose()
    if errors:
        sys.exit(errors[0])

    with wave.open("livekit.wav", "wb") as file:
        file.setparams((1, 2, tts.sample_rate, 0, "NONE", ""))
        file.writeframes(speaker.played)
    print(f"Heard, as in livekit.wav: {session.history.messages()[-1].text_content}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
