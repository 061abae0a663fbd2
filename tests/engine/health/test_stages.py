"""Errors and stalls injected into a real engine."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosyvoice_vllm import (
    DeadlineExceededError,
    EngineError,
    FinishReason,
    UnavailableError,
)
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from tests.rig import Rig, held_flow, held_lm
from tests.speech_checks import SENTENCE, SHORT
from tests.waiting import wait_until

READY, NOT_READY, DEAD = (True, True), (False, True), (False, False)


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
