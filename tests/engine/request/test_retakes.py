"""A segment that loops or never ends is drawn again, as far as its tokens are still unused."""

import asyncio
import itertools

import pytest

from cosyvoice_vllm import (
    FinishReason,
)
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from tests.speech_checks import SENTENCE

TEXT = "She opened the window and listened to the rain that fell on the roofs of the old town."
SOUND = list(range(100, 220))
LOOPING = [*SOUND[:100], *[5, 9, 2] * 300]
ENDLESS = [100 + index % 151 for index in range(1000)]


@pytest.fixture
def takes(synthesizer, monkeypatch):
    """Script the LM: each new seed gets the next take. Returns where each take began."""

    def script(*scripted, waits_for_audio=False):
        starts = {}

        async def generate(backend, request):
            starts.setdefault(request.seed, request.first_draw)
            take = scripted[list(starts).index(request.seed)]
            tokens = take[request.first_draw :][: request.max_tokens]
            for at in range(0, len(tokens), 10):
                if request.probe:
                    request.probe.peaks.extend([0] for _ in tokens[at : at + 10])
                yield tokens[at : at + 10]
                while waits_for_audio and len(starts) == 1 and at == 40 and made() == before:
                    await asyncio.sleep(0.01)

        def made():
            return synthesizer._engine._stages.metrics.audio._value.get()

        before = made()
        monkeypatch.setattr(TorchBackend, "generate", generate)
        return starts.values()

    return script


def retakes(synthesizer):
    return synthesizer._engine._stages.metrics.retakes._value.get()


@pytest.mark.parametrize(("bad", "last_good"), [(LOOPING, 75), (ENDLESS, 0)])
def test_a_whole_reply_is_retaken_and_holds_only_the_good_take(synthesizer, takes, bad, last_good):
    before = retakes(synthesizer)
    starts = takes(bad, bad, SOUND)
    speech = synthesizer.synthesize(TEXT, output="tokens", streaming=False)
    assert list(starts) == [0, last_good, last_good]
    assert speech.finished.reason == FinishReason.STOP
    assert [list(tokens) for tokens in speech.tokens] == [SOUND]
    assert retakes(synthesizer) == before + 2


def test_after_two_retakes_the_fault_is_reported(synthesizer, takes):
    starts = takes(LOOPING, LOOPING, LOOPING, SOUND)
    speech = synthesizer.synthesize(TEXT, output="tokens", streaming=False)
    assert (len(starts), speech.finished.reason) == (3, FinishReason.LOOP)


def test_a_live_stream_is_mended_after_its_first_audio_has_left(synthesizer, takes):
    synthesizer.synthesize("Hi.", word_times=True, max_tokens=5)  # which finds the head
    starts = takes(LOOPING, SOUND, waits_for_audio=True)
    speech = synthesizer.stream(TEXT, word_times=True).collect()
    assert len(starts) == 2
    assert speech.finished.reason == FinishReason.STOP
    assert speech.samples == pytest.approx(
        synthesizer.stream_decode([SOUND]).collect().samples, abs=1e-3
    )
    assert len(speech.words) == len(TEXT.split())
    assert speech.words[-1].sample_end <= speech.finished.num_samples


def test_a_loop_that_has_been_heard_is_not_retaken(synthesizer, takes):
    starts = takes(LOOPING[100:], SOUND, waits_for_audio=True)
    assert synthesizer.stream(TEXT).collect().finished.reason == FinishReason.LOOP
    assert len(starts) == 1


@pytest.mark.parametrize("bounds", [{"max_tokens": 50}, {"min_tokens": 1000}])
def test_a_length_that_the_caller_set_is_left_alone(synthesizer, takes, bounds):
    starts = takes(ENDLESS, SOUND)
    speech = synthesizer.synthesize(TEXT, output="tokens", streaming=False, **bounds)
    assert (len(starts), speech.finished.reason) == (1, FinishReason.LENGTH)


def replace_lm(monkeypatch, tokens, size=1):
    async def generate(backend, request):
        for start in range(0, request.max_tokens, size):
            await asyncio.sleep(0)
            yield list(itertools.islice(tokens, min(size, request.max_tokens - start)))

    monkeypatch.setattr(TorchBackend, "generate", generate)


@pytest.mark.parametrize(("interleaving", "size"), [("sentence", 1), ("interleave", 7)])
def test_a_token_loop_is_stopped_and_reported(rig, monkeypatch, interleaving, size):
    replace_lm(monkeypatch, itertools.cycle([5, 9, 2]), size)
    speech = rig.client.synthesize(SENTENCE, output="tokens", interleaving=interleaving)
    assert speech.finished.reason == speech.segments[0].reason == FinishReason.LOOP
    assert speech.finished.num_speech_tokens == len(speech.tokens[0]) == 150
