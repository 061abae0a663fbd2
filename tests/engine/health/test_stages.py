"""Errors and stalls injected into a real engine."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosyvoice_vllm import (
    DeadlineExceededError,
    EngineError,
    FinishReason,
    Speech,
    UnavailableError,
)
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.client import AsyncClient, Client
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from cosyvoice_vllm.scheduler.costs import Costs
from tests.engine.health.rig import Rig, held_flow, held_lm
from tests.speech_checks import SENTENCE, SHORT
from tests.waiting import wait_until

READY, NOT_READY, DEAD = (True, True), (False, True), (False, False)


@pytest.mark.parametrize("stage", ["render", "vocode"])
def test_one_requests_failure_spares_the_others_in_its_batch(rig, monkeypatch, stage):
    options, work, sizes = (
        Options(priority="batch", mode="speaker"),
        getattr(AcousticModel, stage),
        [],
    )
    monkeypatch.setattr(Costs, "blocks_within", lambda *_: 64)  # whatever this machine's speed
    monkeypatch.setattr(Costs, "blocks_per_second", 64)

    def poisoned(model, items):
        lengths = [len(i.tokens) if stage == "render" else len(i.window().mel) // 2 for i in items]
        if 13 in lengths:
            sizes.append(len(items))
            raise ValueError("poison")
        return work(model, items)

    alone = Speech.from_events(rig.engine.decode(options, [[7] * 20]))
    monkeypatch.setattr(AcousticModel, stage, poisoned)
    with held_flow() as has_begun:
        first = rig.engine.decode(options, [[7] * 5])
        assert has_begun.wait(60)
        before, bad, after = (rig.engine.decode(options, [[7] * n]) for n in (20, 13, 20))
        wait_until(lambda: len(rig.engine._stages.renderer._scheduler.load.running) == 4)
    with pytest.raises(EngineError, match=f"poison.*{bad.id}"):
        list(bad)
    assert Speech.from_events(first).seconds > 0
    for spared in (before, after):
        assert Speech.from_events(spared).samples == pytest.approx(alone.samples, abs=1e-3)
    assert sizes[:2] == [3, 1]
    monkeypatch.undo()
    rig.client.synthesize(SHORT)


@pytest.mark.parametrize(("owner", "name"), [(TorchBackend, "_step"), (AcousticModel, "vocode")])
def test_a_stage_that_fails_for_everyone_is_not_ready_until_it_works(rig, monkeypatch, owner, name):
    assert rig.health() == READY
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *_: 1 / 0)
        with pytest.raises(EngineError, match="division by zero"):
            rig.client.synthesize(SHORT)
        wait_until(lambda: rig.health() == NOT_READY)
        assert rig.metric("cosyvoice_ready") == 0
    wait_until(lambda: rig.health() == READY)


def test_a_stage_that_keeps_failing_is_dead(doomed, monkeypatch):
    monkeypatch.setattr(AcousticModel, "render", lambda *_: 1 / 0)
    with pytest.raises(EngineError):
        doomed.client.synthesize(SHORT)
    wait_until(lambda: doomed.engine.not_ready)
    doomed.skip(61)
    wait_until(lambda: doomed.health() == DEAD)
    assert "division by zero" in doomed.engine.failure


@pytest.mark.parametrize(("owner", "name"), [(TorchBackend, "_step"), (AcousticModel, "vocode")])
def test_a_stuck_stage_fails_its_callers_and_both_probes(doomed, monkeypatch, owner, name):
    is_stuck, over = threading.Event(), threading.Event()
    doomed.callback(over.set)
    monkeypatch.setattr(owner, name, lambda *_: is_stuck.set() or over.wait())
    stream = doomed.client.stream(SHORT, streaming=False)
    assert is_stuck.wait(60)
    doomed.skip(0)
    assert doomed.health() == READY
    doomed.skip(3600)
    with pytest.raises(EngineError, match="is stuck"):
        list(stream)
    assert doomed.health() == DEAD
    assert doomed.server.has_dead_engine


def test_a_stuck_lm_fails_a_rollout(doomed):
    is_stuck = doomed.enter_context(held_lm())
    rollout = doomed.engine.training.rollout(Options(), SHORT, 2)
    assert is_stuck.wait(60)
    doomed.skip(0)
    doomed.skip(3600)
    with pytest.raises(EngineError, match="is stuck"):
        rollout.result(60)


def test_a_passed_deadline_frees_the_request_and_its_pages(rig):
    with held_flow(), Client(rig.server.address, timeout=1) as client:
        with pytest.raises(DeadlineExceededError):
            list(client.stream(SENTENCE, min_tokens=1000))
        rig.wait_until_idle()


def test_closing_a_client_is_an_error_for_its_open_streams(rig):
    async def read_async():
        async with AsyncClient(rig.server.address) as client:
            reading = asyncio.create_task(anext(client.stream(SHORT, priority="batch")))
            assert await asyncio.to_thread(has_begun.wait, 60)
        await reading

    with held_flow() as has_begun:
        with pytest.raises(UnavailableError):
            asyncio.run(read_async())
        with Client(rig.server.address) as client:
            stream = client.stream(SHORT, priority="batch")
        with pytest.raises(UnavailableError):
            next(stream)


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


def test_a_model_that_ends_at_once_does_not_start(monkeypatch):
    async def generate(backend, request):
        yield [7] * 5

    monkeypatch.setattr(TorchBackend, "generate", generate)
    with pytest.raises(EngineError, match=r"only 0\.20 s long"):
        Rig(Limits())


def test_draining_refuses_new_requests_and_lets_open_ones_end(doomed):
    with ThreadPoolExecutor(1) as thread:
        with held_flow() as has_begun:
            stream = doomed.client.stream(SHORT)
            assert has_begun.wait(60)
            draining = thread.submit(doomed.server.drain, 300)
            wait_until(lambda: doomed.health() == NOT_READY)
            with pytest.raises(UnavailableError, match="shutting down"):
                doomed.client.synthesize(SHORT)
            assert not draining.done()
        assert stream.collect().finished.reason == FinishReason.STOP
        draining.result(60)


def test_draining_waits_for_a_rollout(doomed):
    with ThreadPoolExecutor(2) as threads:
        with held_lm() as has_begun:
            rollout = threads.submit(doomed.client.rollout, SHORT, max_tokens=5)
            assert has_begun.wait(60)
            draining = threads.submit(doomed.server.drain, 300)
            wait_until(lambda: doomed.health() == NOT_READY)
            with pytest.raises(UnavailableError, match="shutting down"):
                doomed.client.rollout(SHORT)
            assert not draining.done()
        assert len(rollout.result(60).samples[0].tokens) == 5
        draining.result(60)


def test_what_outlasts_the_drain_is_told_so(doomed):
    with held_lm() as has_begun:
        utterance = doomed.engine.speak(Options())
        rollout = doomed.engine.training.rollout(Options(), SHORT, 1)
        assert has_begun.wait(60)
        doomed.server.drain(0)
    for read in (lambda: list(utterance), rollout.result):
        with pytest.raises(UnavailableError, match="has shut down"):
            read()
