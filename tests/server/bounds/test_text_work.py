"""Whose text is read first, and text whose cost could grow faster than its length."""

import threading
from types import SimpleNamespace

import pytest

from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine import text_threads
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.text import TextStream
from tests.waiting import is_idle, wait_until


@pytest.fixture
def clock(monkeypatch):
    """Work takes the CPU time that it says, and a sleep takes none."""
    clock = SimpleNamespace(now=0.0, cpu=0.0, slept=0.0)

    def work(seconds):
        clock.cpu += seconds
        clock.now += seconds
        return threading.current_thread().name

    def sleep(seconds):
        clock.slept += seconds
        clock.now += seconds

    clock.work, clock.sleep = work, sleep
    clock.monotonic, clock.thread_time = lambda: clock.now, lambda: clock.cpu
    monkeypatch.setattr(text_threads, "time", clock)
    return clock


def test_live_speech_passes_batch_text_and_rollouts_that_never_end(start, engine, monkeypatch):
    push, release, readers = TextStream.push, threading.Event(), set()

    def slow_push(stream, text):
        if "😀" in text:
            readers.add(threading.current_thread())
            release.wait()
        return push(stream, text)

    monkeypatch.setattr(TextStream, "push", slow_push)
    batch = [engine.speak(Options(priority="batch"), "😀" * 500_000) for _ in range(8)]
    rollouts = [engine.training.rollout(Options(), "😀", 1) for _ in range(8)]
    try:
        wait_until(lambda: readers)
        with Client(start().address, timeout=120) as client:
            assert client.synthesize("Yes.", output="tokens", max_tokens=2).tokens
        assert len(readers) == 1
    finally:
        for call in (*batch, *rollouts):
            call.cancel()
        release.set()
    wait_until(lambda: is_idle(engine))


@pytest.mark.parametrize(("has_listeners", "rest"), [(True, 9 * 3), (False, 0)])
def test_batch_text_rests_only_for_listeners(clock, has_listeners, rest):
    with TextThreads() as threads:
        threads.has_listeners = has_listeners
        lane = threads.lane("batch")
        for _ in range(4):
            lane.submit(clock.work, 1).result()
    assert clock.slept == rest


def test_live_text_that_is_costly_goes_behind_for_a_while(clock):
    with TextThreads() as threads:
        lane = threads.lane("live")

        def is_behind(seconds):
            return "background" in lane.submit(clock.work, seconds).result()

        assert [is_behind(0.15) for _ in range(3)] == [False, False, True]
        clock.sleep(10)
        assert not is_behind(0.15)
