"""The plug-ins inside Pipecat and LiveKit Agents, against cosyvoice-serve on the demo model.

test_frameworks.py runs this file. SERVER_PYTHON is the interpreter that has the server.
"""

import asyncio
import functools
import importlib.util
import os
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import trustme
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from pipecat.frames import frames
from pipecat.services.tts_service import TextAggregationMode
from pipecat.transcriptions.language import Language

from client import livekit_agent, pipecat_agent
from cosyvoice_vllm.client import AsyncClient, Client, Utterance, messages
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import AudioChunk, Cancelled, Finished, Segment, WordTimes
from cosyvoice_vllm.integrations.livekit import TTS
from cosyvoice_vllm.integrations.pipecat import CosyVoiceTTSService
from cosyvoice_vllm.tools import launch
from tests.integrations.agents import RATE, LiveKitAgent, PipecatAgent, until
from tests.paths import DEMO

KEY = "agent-key"
LONG = "The weather will be cold and windy for most of the week. " * 4

each_agent = pytest.mark.parametrize("kind", [PipecatAgent, LiveKitAgent])


class Server:
    """With a key and TLS. It starts again on the same port."""

    def __init__(self, folder, stack):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        issued.private_key_pem.write_to_path(folder / "key.pem")
        self.access = {"api_key": KEY, "tls_ca": folder / "ca.pem"}
        self.address = "127.0.0.1:0"
        self._flags = ["--model-dir", str(DEMO), "--backend", "torch", "--device", "cpu"]
        self._flags += ["--api-key", KEY]
        self._flags += [
            "--tls-cert",
            str(folder / "cert.pem"),
            "--tls-key",
            str(folder / "key.pem"),
        ]
        self._stack = stack
        self.start()

    def start(self, *flags):
        flags = [*self._flags, *flags, "--port", self.address.split(":")[1]]
        with mock.patch.object(launch, "_SERVE", [os.environ["SERVER_PYTHON"], *launch._SERVE[1:]]):
            running = self._stack.enter_context(launch.launch_server(flags))
        self.address = running.address
        self.process = running.process

    def agent(self, kind, **arguments):
        return kind(self.address, **{**self.access, "seed": 0, **arguments})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        yield Server(tmp_path_factory.mktemp("tls"), stack)


@pytest.fixture
def received(monkeypatch):
    """Gives the events of a kind that the server has sent."""
    events, record = [], Utterance._record
    monkeypatch.setattr(Utterance, "_record", lambda *a: (events.append(a[1]), record(*a)))
    return lambda kind: [event for event in events if isinstance(event, kind)]


@pytest.fixture
def calls():
    """Counts the conversations that are begun."""
    begin = AsyncClient.conversation
    with mock.patch.object(AsyncClient, "conversation", autospec=True, side_effect=begin) as calls:
        yield calls


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def assert_holds_what_was_played(heard, words, position):
    """LiveKit paces words by their syllables between our times, and so trails by up to three."""
    num_begun = sum(word.sample_start < position for word in words)
    assert num_begun - 3 <= len(heard.split()) <= num_begun + 2


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def test_this_environment_has_no_torch():
    assert importlib.util.find_spec("torch") is None


@each_agent
@on_a_loop
async def test_a_streamed_reply_is_played_measured_and_remembered(server, received, kind):
    text = "Dr. Lee owes $12.50, okay?"
    with mock.patch.object(messages, "opening", wraps=messages.opening) as opening:
        async with server.agent(kind) as agent:
            await agent.say(text)
    options, _ = opening.call_args.args
    assert (options["trim_silence"], options["flush_after"]) == (True, 0.3)
    (finished,) = received(Finished)
    assert finished.sample_rate == RATE
    sent = b"".join(chunk.data for chunk in received(AudioChunk))
    assert agent.output.rstrip(b"\0") == sent.rstrip(b"\0") != b""
    assert agent.history == [text]
    assert agent.num_characters == len(text)
    assert [seconds > 0 for seconds in agent.first_audio_seconds] == [True]
    assert agent.errors == []


@each_agent
@on_a_loop
async def test_a_barge_in_after_a_pause_cancels_and_leaves_what_was_heard(
    server, received, calls, kind
):
    opening = "Sure, let me check. "
    async with server.agent(kind) as agent:
        await agent.begin()
        await agent.write(opening)
        await until(lambda: received(Segment))  # without a flush
        await asyncio.sleep(3.5)  # Pipecat's own limit on a quiet turn is 3 s
        resumed_at = received(Segment)[-1].sample_end
        await agent.write(LONG)
        await until(lambda: agent.num_played > resumed_at + 1.3 * RATE)
        await agent.interrupt()
        position = agent.num_played
        await until(lambda: received(Cancelled))
        with Client(server.address, **server.access) as client:
            await until(lambda: client.info().num_utterances == 0)
        await agent.say("Yes.")

    words = [word for event in received(WordTimes) for word in event.words][:-1]
    heard, after = agent.history
    assert (opening + LONG).startswith(heard)
    assert_holds_what_was_played(heard, words, position)
    assert (after, agent.errors, calls.call_count) == ("Yes.", [], 1)


@each_agent
@on_a_loop
async def test_a_barge_in_after_a_gap_in_the_audio_leaves_what_was_heard(server, received, kind):
    async with server.agent(kind) as agent:
        await agent.begin()
        await agent.write(LONG)
        await agent.end_text()
        await until(lambda: agent.num_played)
        with frozen(server):
            await until(lambda: agent.num_played > received(AudioChunk)[-1].sample_end - 0.3 * RATE)
            await asyncio.sleep(3)
        resumed_at = agent.num_played
        await until(lambda: agent.num_played > resumed_at + 4 * RATE)
        await agent.interrupt()
        position = agent.num_played
    words = [word for event in received(WordTimes) for word in event.words]
    assert_holds_what_was_played(*agent.history, words, position)


@each_agent
@on_a_loop
async def test_a_barge_in_while_the_llm_waits_keeps_the_sentence_before(server, received, kind):
    async with server.agent(kind) as agent:
        await agent.begin()
        await agent.write("Let me check.")  # as an LLM stops, without a space
        await until(lambda: received(Segment))
        await until(lambda: agent.num_played > received(Segment)[0].sample_end - 0.1 * RATE)
        await asyncio.sleep(0.5)
        await agent.interrupt()
    assert [text.strip() for text in agent.history] == ["Let me check."]


@each_agent
@on_a_loop
async def test_turns_with_nothing_to_speak_succeed(server, kind):
    async with server.agent(kind) as agent:
        for text in ("😀", ".", "", " ", "…", "<think>Hm.</think>"):
            await agent.say(text)
        assert not any(agent.speaker.played)
        await agent.say("Yes.")
    assert any(agent.speaker.played)
    assert (agent.history[-1], agent.errors) == ("Yes.", [])


@each_agent
@on_a_loop
async def test_the_history_keeps_what_is_not_spoken_and_adds_no_spaces(server, kind):
    text = '<think>One two three four five</think> Hi 😀 <break time="50ms"/> you. 你好。'
    async with server.agent(kind, speed=2.0, max_tokens=25) as agent:
        await agent.say(text)
    assert agent.history == [text]


@on_a_loop
async def test_pipecat_times_each_word_with_the_marks_that_close_it(server):
    words = ["**Note:**", "see", "<b>this</b>,", "and", "[that](https://a.example/b)", "now."]
    async with server.agent(PipecatAgent, speed=2.0, max_tokens=25) as agent:
        await agent.say(" ".join(words))
    assert [f.raw_text for f in agent.frames if isinstance(f, frames.TTSTextFrame)] == words
    assert agent.history == [" ".join(words)]


@pytest.mark.parametrize(
    ("kind", "wrong_key", "no_voice"),
    [(PipecatAgent, "AUTHENTICATION", "INVALID_REQUEST"), (LiveKitAgent, 401, 400)],
)
@on_a_loop
async def test_errors_are_the_frameworks_own(server, kind, wrong_key, no_voice):
    async with server.agent(kind, api_key="wrong") as agent:
        await agent.say("Yes.")
    assert agent.error_kinds == [wrong_key]

    async with server.agent(kind, voice="nobody") as agent:
        await agent.say("No.")
        assert "nobody" in str(agent.errors[0].error)
        await agent.set_voice("slt")
        await agent.say("Yes.")
    assert agent.error_kinds == [no_voice]
    assert agent.history == ["Yes."]


@on_a_loop
async def test_pipecat_ends_the_turns_that_it_no_longer_gives_the_service(server):
    async with server.agent(PipecatAgent, voice="nobody") as agent:
        await agent.say("No.")
        await agent.worker.queue_frame(frames.TTSSpeakFrame("Not this."))
        await agent.say("Nor this. Or this.")
        await agent.set_voice("slt")
        await agent.say("Yes.")
    assert (agent.error_kinds, agent.history) == (["INVALID_REQUEST"], ["Yes."])


@pytest.mark.parametrize("plug_in", [CosyVoiceTTSService, TTS])
@pytest.mark.parametrize("options", [{"speed": 9}, {"encoding": "mp3"}, {"sample_rate": 5}])
def test_bad_options_are_refused_at_once(plug_in, options):
    with pytest.raises(InvalidRequestError, match=next(iter(options))):
        plug_in("127.0.0.1:50000", **options)


@on_a_loop
async def test_pipecat_speaks_fixed_texts_and_sentences_and_ends_in_mid_reply(server):
    mode = TextAggregationMode.SENTENCE
    settings = CosyVoiceTTSService.Settings(language=Language.EN_US, speed=2.0)
    async with server.agent(PipecatAgent, text_aggregation_mode=mode, settings=settings) as agent:
        await agent.worker.queue_frame(frames.TTSSpeakFrame("Hello there."))
        await agent.say("Yes. No.")
        await agent.begin()
        await agent.write("Good night. Bye")
        await agent.worker.stop_when_done()
        await agent.running
    assert agent.history == ["Hello there.", "Yes. No.", "Good night."]
    assert agent.errors == []


@on_a_loop
async def test_livekit_synthesizes_a_whole_text_with_the_times_of_its_audio(server, received):
    async with TTS(server.address, **server.access) as tts:
        audio = [event.frame async for event in tts.synthesize("It is $5, thanks.")]
        assert not any((await tts.synthesize("😀").collect()).data)
    timed = [text for frame in audio for text in frame.userdata[USERDATA_TIMED_TRANSCRIPT]]
    assert timed == ["It ", "is ", "$5, ", "thanks."]
    starts = [word.sample_start / 24000 for event in received(WordTimes) for word in event.words]
    assert [text.start_time for text in timed] == pytest.approx(starts)


@pytest.mark.parametrize(
    ("example", "plug_in"), [(pipecat_agent, "CosyVoiceTTSService"), (livekit_agent, "TTS")]
)
def test_the_example(server, example, plug_in, monkeypatch, capsys):
    arguments = {**server.access, "seed": 0}
    monkeypatch.setattr(example, plug_in, functools.partial(getattr(example, plug_in), **arguments))
    asyncio.run(example.main(server.address))
    heard = capsys.readouterr().out.split(".wav: ")[1].strip()
    assert example.REPLY.startswith(heard)
    assert "Your order" in heard
    assert "else" not in heard
    Path(f"{example.__name__.removeprefix('client.').removesuffix('_agent')}.txt").write_text(heard)


@pytest.mark.parametrize("example", [pipecat_agent, livekit_agent])
def test_an_example_says_why_nothing_was_spoken(server, example):
    with pytest.raises(SystemExit, match=f"The server at {server.address} is not available"):
        asyncio.run(example.main(server.address))  # without TLS


@on_a_loop
async def test_a_frozen_server_is_reported(server):
    async with (
        server.agent(PipecatAgent, timeout=0.5) as pipecat,
        server.agent(LiveKitAgent, timeout=0.5) as livekit,
    ):
        with frozen(server):
            await asyncio.gather(pipecat.say("No."), livekit.say("No."))
    assert pipecat.error_kinds + livekit.error_kinds == ["CONNECTIVITY", "APITimeoutError"]
    assert pipecat.history == livekit.history == []


@on_a_loop
async def test_agents_outlive_a_server_that_dies_in_mid_speech(server):
    async with (  # on a busy machine, the server would admit only one live stream
        server.agent(PipecatAgent, priority="batch") as pipecat,
        server.agent(LiveKitAgent, priority="batch") as livekit,
    ):
        both = pipecat, livekit
        speaking = asyncio.gather(*(agent.say(LONG * 10) for agent in both))
        await until(lambda: all(agent.num_played for agent in both))
        server.process.kill()
        await speaking
        await asyncio.gather(*(agent.say("No.") for agent in both))
        await asyncio.to_thread(server.start)
        await asyncio.gather(*(agent.say("Yes.") for agent in both))
    assert pipecat.error_kinds == ["CONNECTIVITY"] * 2
    assert livekit.error_kinds == ["APIConnectionError"] * 2
    for agent in both:
        *cut_short, after = agent.history
        assert LONG.startswith("".join(cut_short))
        assert after == "Yes."


@on_a_loop
async def test_agents_follow_an_orderly_restart_and_report_a_full_server(server):
    async with server.agent(PipecatAgent) as pipecat, server.agent(LiveKitAgent) as livekit:
        both = pipecat, livekit
        server.process.terminate()
        assert await asyncio.to_thread(server.process.wait) == 0
        await asyncio.to_thread(server.start, "--max-streams", "1", "--max-queue", "0")
        with Client(server.address, **server.access) as client:
            with client.stream(LONG * 20) as other:
                await asyncio.to_thread(next, other)
                await asyncio.gather(*(agent.say("No.") for agent in both))
            for agent in both:
                await until(lambda: client.info().num_utterances == 0)
                await agent.say("Yes.")
    assert pipecat.error_kinds + livekit.error_kinds == ["RATE_LIMIT", 429]
    assert pipecat.history == livekit.history == ["Yes."]
