"""What a cancel counts, with a reader that falls behind and in every encoding."""

import asyncio
import io
from contextlib import aclosing

import av
import numpy as np
import pytest

from cosyvoice_vllm import AudioChunk, Cancelled, Encoding, Failed
from cosyvoice_vllm.audio import Encoder
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine.request import event_writer, handles
from cosyvoice_vllm.server.conversation import Command, Signal, converse
from tests.listening import SENTENCES
from tests.server.stand_ins import session_with
from tests.waiting import is_idle, wait_until

# What a decoder puts before the speech, where the stream cannot tell it to skip that.
LEAD_IN = {Encoding.MP3: 1105, Encoding.AAC: 1024}


def num_decoded(data, encoding, rate):
    if encoding == Encoding.WAV:
        return (len(data) - 44) // 2
    with av.open(io.BytesIO(data), format={"opus": "ogg"}.get(encoding, encoding)) as container:
        total = sum(frame.samples * rate / frame.sample_rate for frame in container.decode())
    return total - LEAD_IN.get(encoding, 0)


@pytest.mark.parametrize("rate", [8000, 24000, 48000])
@pytest.mark.parametrize("encoding", ["wav", "flac", "mp3", "aac", "opus"])
def test_the_count_is_what_an_unfinished_stream_decodes_to(encoding, rate):
    encoder, data = Encoder(Encoding(encoding), 24000, rate), b""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 60000).astype(np.float32)
    for piece in np.split(noise, [20001, 20500, 43210]):
        data += encoder.encode(piece)
        assert encoder.num_samples_out == num_decoded(data, encoding, rate)
    encoder.finish()
    assert encoder.num_samples_out == 60000 * rate // 24000


@pytest.fixture
def talk(synthesizer, monkeypatch):
    """Runs `script(send, reports, opened)`, where `opened` lists the engine's utterances."""
    engine, opened = synthesizer._engine, []
    speak = engine.speak
    monkeypatch.setattr(
        engine, "speak", lambda *a, **k: opened.append(speak(*a, **k)) or opened[-1]
    )

    async def run(script):
        queue = asyncio.Queue()

        async def commands():
            while (action := await queue.get()) is not None:
                yield Command("a", action)

        def send(*actions):
            for action in actions:
                queue.put_nowait(action)

        async with aclosing(converse(session_with(engine=engine), commands())) as reports:
            return await script(send, (event async for _, event in reports), opened)

    return lambda script: asyncio.run(run(script))


@pytest.mark.parametrize("encoding", ["wav", "opus"])
def test_a_stalled_reader_pauses_the_work_and_a_cancel_drops_the_backlog(
    talk, synthesizer, monkeypatch, encoding
):
    monkeypatch.setattr(event_writer, "_MAX_CHUNK_SAMPLES", 2400)
    monkeypatch.setattr(handles, "MAX_UNREAD_SECONDS", 0.3)

    def is_paused():
        info = synthesizer.info()
        return info.num_utterances and not (info.num_lm_requests or info.num_pages_in_use)

    async def script(send, events, opened):
        send(Options(voice="slt", encoding=encoding, max_tokens=25), " ".join(SENTENCES * 50))
        first = await anext(events)
        await asyncio.to_thread(wait_until, lambda: opened[0].mailbox.is_full and is_paused())
        assert opened[0].mailbox._seconds <= 3  # of 1,000 sentences
        send(Signal.CANCEL, None)
        await asyncio.to_thread(wait_until, lambda: is_idle(synthesizer))
        return [first] + [event async for event in events]

    *chunks, cancelled = talk(script)
    assert all(isinstance(chunk, AudioChunk) for chunk in chunks)
    assert len(chunks) <= 3
    data = b"".join(chunk.data for chunk in chunks)
    assert cancelled.num_samples == num_decoded(data, encoding, 24000) > 0
    assert cancelled.partial.text == " ".join(SENTENCES[:2])


def test_an_id_is_free_again_after_its_last_event(talk):
    async def script(send, events, opened):
        send(Options(), Signal.CANCEL)
        first = await anext(events)
        send("Too late.", Signal.CANCEL, Options(), "Yes.", Signal.END, "Too late.", None)
        return [first] + [event async for event in events]

    cancelled, failed = talk(script)
    assert cancelled == Cancelled(num_samples=0)
    assert isinstance(failed, Failed)
    assert "after the utterance's end" in str(failed.error)
