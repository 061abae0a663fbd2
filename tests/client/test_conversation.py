"""Conversations through both Python clients."""

import asyncio
import subprocess
import sys
import wave
from collections import defaultdict

import pytest

from cosyvoice_vllm import (
    AudioChunk,
    Cancelled,
    Failed,
    Finished,
    InvalidRequestError,
    Segment,
    Speech,
    UnavailableError,
    VoiceNotFoundError,
)
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.client import AsyncClient, Client
from tests.listening import SENTENCES, error_rate, hear, transcribe, words
from tests.paths import ROOT
from tests.waiting import is_idle, wait_until

LONG = " ".join(SENTENCES)
BRIEF = {"output": "tokens", "max_tokens": 3}


@pytest.fixture
def client(torch_server):
    with Client(torch_server.address, timeout=120) as client:
        yield client


@pytest.fixture
def conversation(client):
    with client.conversation() as conversation:
        yield conversation


def read_until(conversation, kind):
    events = []
    for _, event in conversation:
        events.append(event)
        if isinstance(event, kind):
            return events
    raise AssertionError(f"no {kind.__name__} among {events}")


def read_all(conversation):
    conversation.end()
    events = defaultdict(list)
    for utterance, event in conversation:
        events[utterance].append(event)
    return events


def audio_of(events):
    return b"".join(event.data for event in events if isinstance(event, AudioChunk))


def test_cancelling_one_utterance_leaves_the_other_intact(client, conversation):
    options = {"voice": "slt", "seed": 1, "output": "both", "interleaving": "sentence"}
    alone = client.stream(SENTENCES[5], **options).collect()
    dropped, kept = conversation.open(voice="rms"), conversation.open(**options)
    dropped.append(LONG)
    kept.append(SENTENCES[5][:20])
    events = defaultdict(list)
    for utterance, event in conversation:
        events[utterance].append(event)
        if utterance is dropped and len(events[dropped]) == 1:
            dropped.cancel()
        elif isinstance(event, Cancelled):
            kept.append(SENTENCES[5][20:])
            conversation.end()

    *before, last = events[dropped]
    assert isinstance(last, Cancelled)
    assert last.num_samples == len(audio_of(before)) // 2 > 0
    speech = Speech.from_events(events[kept])
    assert speech.tokens == alone.tokens
    assert len(speech.data) == len(alone.data)
    assert error_rate(SENTENCES[5], hear(speech)) <= 0.25
    wait_until(lambda: is_idle(client))


def test_a_flush_speaks_without_more_text_and_stays_open(conversation):
    utterance = conversation.open(voice="slt", seed=1)
    utterance.append("Let me check")
    utterance.flush()
    events = read_until(conversation, Segment)
    assert (events[-1].text, events[-1].text_start, events[-1].text_end) == ("Let me check.", 0, 12)
    assert words(transcribe(from_pcm(audio_of(events), "pcm_s16"), 24000)) == "let me check"

    utterance.flush()
    utterance.append(" Yes.")
    *_, segment, finished = read_all(conversation)[utterance]
    assert (segment.index, segment.text, segment.text_start) == (1, "Yes.", 13)
    assert (segment.sample_start, segment.sample_end) == (
        events[-1].sample_end,
        finished.num_samples,
    )


def test_a_position_tells_what_was_heard_of_a_segment_still_being_written(conversation):
    utterance = conversation.open(voice="slt", seed=1, interleaving="interleave")
    utterance.append("Yes.")
    utterance.flush()
    first = read_until(conversation, Segment)[-1]
    unfinished = "she opened the window and listened to the rain and we found three small boats "
    utterance.append(unfinished * 2)
    read_until(conversation, AudioChunk)
    utterance.cancel()
    cancelled = read_until(conversation, Cancelled)[-1]

    def heard(position):
        result = utterance.heard(position)
        return result.segments, result.partial and result.partial.index

    assert heard(0) == ((), None)
    assert heard(first.sample_end - 1) == ((), 0)
    assert heard(first.sample_end) == ((first,), None)
    assert heard(first.sample_end + 1) == heard(10**9) == ((first,), 1)
    partial = utterance.heard(cancelled.num_samples).partial
    assert partial.text.startswith(unfinished)
    assert (partial.text_start, partial.text_end) == (4, 4 + 2 * len(unfinished))
    assert partial.sample_start == first.sample_end
    with pytest.raises(InvalidRequestError, match="position"):
        utterance.heard(-1)


def test_an_error_ends_only_its_own_utterance(conversation):
    unknown, empty, good = (conversation.open(voice=v, **BRIEF) for v in ("nobody", "slt", "slt"))
    unknown.append("Yes.")
    good.append("Yes.")
    events = read_all(conversation)
    (failure,) = events[unknown]
    assert isinstance(failure.error, VoiceNotFoundError)
    assert [(type(event), event.num_samples) for event in events[empty]] == [(Finished, 0)]
    assert isinstance(events[good][-1], Finished)
    with pytest.raises(InvalidRequestError, match="after end"):
        good.append("More.")
    with pytest.raises(InvalidRequestError, match="after end"):
        conversation.open()


def test_an_utterance_can_be_cancelled_after_the_conversations_end(conversation):
    utterance = conversation.open(output="tokens")
    utterance.append(LONG)
    conversation.end()
    utterance.cancel()
    assert [event for _, event in conversation][-1] == Cancelled(num_samples=0)


def test_closing_stops_iteration_and_frees_the_engine(client, conversation):
    conversation.open(output="tokens").append(LONG)
    conversation.open()
    next(conversation)
    conversation.close()
    assert list(conversation) == []
    wait_until(lambda: is_idle(client))


def test_a_broken_call_is_an_error(torch_server):
    with Client(torch_server.address) as client:
        conversation = client.conversation()
    with pytest.raises(UnavailableError):
        next(conversation)


def test_the_asyncio_client_converses(torch_server):
    async def talk():
        events = defaultdict(list)
        async with AsyncClient(torch_server.address, timeout=120) as client:
            async with client.conversation() as conversation:
                dropped = conversation.open(voice="slt")
                dropped.append(LONG)
                refused, kept = conversation.open(voice="nobody"), conversation.open(**BRIEF)
                kept.append("Yes.")
                conversation.end()
                async for utterance, event in conversation:
                    events[utterance].append(event)
                    if isinstance(event, AudioChunk):
                        dropped.cancel()
            assert [report async for report in conversation] == []
        return dropped.heard(1), [type(events[u][-1]) for u in (dropped, refused, kept)]

    heard, endings = asyncio.run(talk())
    assert endings == [Cancelled, Failed, Finished]
    partial = heard.partial
    assert partial.text == LONG[partial.text_start : partial.text_end] == " ".join(SENTENCES[:2])


def test_the_barge_in_example_reports_what_was_heard(torch_server, tmp_path):
    script, output = ROOT / "client" / "llm_barge_in.py", tmp_path / "heard.wav"
    flags = ["--server", torch_server.address, "--barge-in-after", "2.5", "--output", output]
    lines = subprocess.check_output([sys.executable, script, *flags], text=True).splitlines()
    assert lines[0].startswith("Agent: Let me check.")
    assert "Agent: Let me check. Your order will arrive on Thursday between".startswith(lines[0])
    assert lines[2] == "Agent: Thank you for calling, and have a pleasant evening."
    with wave.open(str(output)) as file:
        assert file.getnframes() > 4 * file.getframerate()
