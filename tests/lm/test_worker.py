"""Our worker in real vLLM, with the flow and the vocoder in its process."""

import asyncio

import psutil
import pytest
import torch

from cosyvoice_vllm import EngineError, Synthesizer
from cosyvoice_vllm.acoustic.remote import RemoteModel
from tests.paths import DEMO
from tests.speech_checks import SENTENCE, assert_make_the_same_speech
from tests.waiting import wait_until

pytestmark = [pytest.mark.gpu] if torch.cuda.is_available() else []

# A cache of 16 blocks, which eight requests outgrow, and less than a prompt's tokens for a step.
CRAMPED = {
    "kv_cache_memory_bytes": 16 * 32 * 6 * 2 * 128 * 4,
    "max_model_len": 448,
    "max_num_batched_tokens": 64,
    "max_num_seqs": 8,
}


@pytest.fixture(scope="module")
def together():
    before = set(psutil.Process().children())
    ours = {"backend": "vllm", "lm_worker": "bursts", "arrangement": "one-context"}
    with Synthesizer(DEMO, **ours, dtype="float32", memory_gib=5, engine_args=CRAMPED) as engine:
        children = set(psutil.Process().children()) - before
        (engine.core,) = (child for child in children if "EngineCore" in "".join(child.cmdline()))
        yield engine


@pytest.mark.parametrize("options", [{}, {"speed": 1.4}, {"streaming": False}], ids=str)
def test_the_other_process_makes_the_same_speech(together, synthesizer, options):
    assert isinstance(together._engine._stages.renderer._model, RemoteModel)
    assert_make_the_same_speech(together, synthesizer, **options)


def test_requests_that_are_preempted_or_fed_in_parts_keep_their_tokens(together, synthesizer):
    async def tokens(engine):
        streams = [engine.astream(SENTENCE, seed=seed, output="tokens") for seed in range(8)]
        return [speech.tokens for speech in await asyncio.gather(*(s.collect() for s in streams))]

    made = asyncio.run(tokens(together))
    assert made == asyncio.run(tokens(synthesizer))
    sequences = [own * 2 for (own,) in made]
    ours, expected = (engine.score(SENTENCE, sequences) for engine in (together, synthesizer))
    for one, other in zip(ours.samples, expected.samples, strict=True):
        assert one.logprobs == pytest.approx(other.logprobs, abs=5e-4)


def test_an_error_over_there_is_that_calls_alone(together):
    model = together._engine._stages.renderer._model
    with pytest.raises(EngineError, match="AttributeError"):
        model.run(None)
    assert together.synthesize(SENTENCE).seconds > 1


def test_its_death_fails_every_caller(together):
    streams = [together.stream(f"{SENTENCE} " * 500, priority=name) for name in ("live", "batch")]
    streams.append(together.stream_decode([[7] * 1000] * 50))
    next(streams[0])
    together.core.kill()
    for stream in streams:
        with pytest.raises(EngineError):
            list(stream)
    wait_until(lambda: together._engine.failure)


@pytest.mark.gpu
@pytest.mark.parametrize("arrangement", ["two-contexts", "one-context"])
@pytest.mark.parametrize("worker", ["vllm", "bursts"])
def test_each_pair_passes_the_verification_in_half_precision(worker, arrangement):
    with Synthesizer(DEMO, lm_worker=worker, arrangement=arrangement, memory_gib=5) as engine:
        info = engine.info()
    assert (info.lm_worker, info.arrangement, info.fallbacks) == (worker, arrangement, ())
