import asyncio
import threading

import pytest

from cosyvoice_vllm import (
    ConfigurationError,
    FinishReason,
    InvalidRequestError,
    NothingToSpeakError,
)
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.options import Options
from tests.engine.training.reference import TEXT
from tests.paths import DEMO
from tests.waiting import wait_until

SHORT = {"seed": 3, "min_tokens": 12, "max_tokens": 12}
RAW = {"top_p": 1, "top_k": 0, "repetition_aware": False}


def test_logprobs_are_the_raw_models_and_include_the_end(tts, base):
    rollout = tts.rollout("Good morning.", 2, seed=1, temperature=0.7)
    assert base.error(rollout) < 1e-3
    assert len({sample.tokens for sample in rollout.samples}) == 2
    for sample in rollout.samples:
        assert sample.reason == FinishReason.STOP
        assert sample.end_logprob < 0


@pytest.mark.parametrize("sampling", [{}, RAW, {"temperature": 1.3, "top_k": 100}])
def test_the_backends_agree(on_vllm, on_torch, sampling):
    ours, reference = (tts.rollout(TEXT, 3, **SHORT, **sampling) for tts in (on_vllm, on_torch))
    assert (ours.text_ids, ours.prompt_tokens) == (reference.text_ids, reference.prompt_tokens)
    for sample, expected in zip(ours.samples, reference.samples, strict=True):
        assert sample.tokens == expected.tokens
        assert sample.logprobs == pytest.approx(expected.logprobs, abs=1e-3)
        assert (sample.reason, sample.end_logprob) == (FinishReason.LENGTH, None)


def test_any_tokens_can_be_scored(tts, base):
    sequences = [(0, 6560, 17, 17, 17), (), tts.rollout(TEXT, **SHORT).samples[0].tokens]
    scored = tts.score(TEXT, sequences, temperature=0.5, max_tokens=2)
    assert [sample.tokens for sample in scored.samples] == sequences
    assert all(sample.end_logprob < 0 for sample in scored.samples)
    assert base.error(scored) < 1e-3


def test_samples_share_the_prefill(tts):
    """The transcript is new to the cache, and the prompt is longer than any block."""
    clip = (DEMO / "prompts" / "slt.wav").read_bytes()
    voice = {"reference_audio": clip, "reference_text": "Nobody has said this before."}
    rollout = tts.rollout(" ".join([TEXT] * 4), 4, max_tokens=2, **voice)
    length = len(rollout.text_ids) + len(rollout.prompt_tokens) + 2
    first, *others = sorted(sample.num_cached_tokens for sample in rollout.samples)
    assert first == 0
    assert all(cached >= max(128, length - 128) for cached in others)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 2, **RAW}])
def test_the_first_sample_is_what_the_seed_speaks(tts, sampling):
    speech = tts.synthesize(TEXT, output="tokens", **SHORT, **sampling)
    assert speech.tokens == (tts.rollout(TEXT, 2, **SHORT, **sampling).samples[0].tokens,)


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_k": 1, "repetition_aware": False}])
def test_greedy_sampling_takes_the_likeliest_token(tts, base, greedy):
    rollout = tts.rollout(TEXT, **SHORT, **greedy)
    tokens = rollout.samples[0].tokens
    assert tuple(base.rows(rollout, tokens)[:-1].argmax(1).tolist()) == tokens


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda tts: tts.rollout(TEXT, 0), "n must be"),
        (lambda tts: tts.rollout(TEXT, 257), "n must be"),
        (lambda tts: tts.rollout("word " * 4000), "longer than"),
        (lambda tts: tts.rollout(TEXT, interleaving="interleave"), "whole"),
        (lambda tts: tts.rollout(TEXT, temperature=float("nan")), "temperature"),
        (lambda tts: tts.rollout(TEXT, top_p=0), "top_p"),
        (lambda tts: tts.rollout(TEXT, top_k=-1), "top_k"),
        (lambda tts: tts.rollout(TEXT, adapter="absent"), "absent"),
        (lambda tts: tts.score(TEXT, []), "From 1 to 256"),
        (lambda tts: tts.score(TEXT, [6561]), "6561"),
        (lambda tts: tts.score(TEXT, [1] * 1001), "1001"),
    ],
)
def test_bad_requests_name_the_cause(tts, call, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        call(tts)


def test_a_text_without_words_gets_the_error_of_other_calls(tts):
    for call in (lambda: tts.rollout(" "), lambda: tts.score("... !", [1])):
        with pytest.raises(NothingToSpeakError):
            call()


def test_the_text_of_a_rollout_waits_behind_and_live_text_does_not(on_torch):
    engine, release = on_torch._engine, threading.Event()
    engine._stages.text_threads.submit_behind(release.wait)
    try:
        rollout = engine.training.rollout(Options(min_tokens=1, max_tokens=1), TEXT, 1)
        assert on_torch.synthesize(TEXT, output="tokens", priority="live", **SHORT).tokens
        assert not rollout.done()
    finally:
        release.set()
    assert len(rollout.result().samples[0].tokens) == 1


def test_a_tokens_only_server_refuses_audio(tts):
    for call in (lambda: tts.synthesize(TEXT), lambda: tts.decode([1, 2, 3])):
        with pytest.raises(ConfigurationError, match="tokens-only"):
            call()
    assert tts.info().num_pages == 0


def test_cancelling_a_rollout_aborts_its_samples(training_server, on_vllm):
    async def main():
        async with AsyncClient(training_server.address) as client:
            drawn = await client.rollout(TEXT, **SHORT)
            scored = await client.score(TEXT, drawn.samples[0].tokens)
            assert scored.samples[0].logprobs == pytest.approx(drawn.samples[0].logprobs, abs=1e-3)
            task = asyncio.create_task(client.rollout(TEXT, 64, min_tokens=1000))
            while not (await client.info()).num_lm_requests:
                assert not task.done()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    asyncio.run(main())
    wait_until(lambda: on_vllm.info().num_lm_requests == 0)
