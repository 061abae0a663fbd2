"""Stuck stages and idle callers, on made-up times."""

from types import SimpleNamespace

import pytest

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine.health.stalls import FlowWatch, LmWatch
from cosyvoice_vllm.engine.health.watchdog import IdleWatch
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.scheduler.costs import Costs


def costs_of(seconds):
    costs = Costs()
    costs.record(1, seconds)
    return costs


@pytest.mark.parametrize(("block_seconds", "honest", "stuck"), [(0.01, 59, 61), (8, 240, 1300)])
def test_a_slow_machine_gets_longer_for_a_batch(block_seconds, honest, stuck):
    watch = FlowWatch(costs_of(block_seconds), 60)
    assert watch.advance(10_000) is None
    with watch.batch(15):
        assert watch.advance(honest) is None
        assert "stuck" in watch.advance(stuck - honest)


def test_the_lm_is_stuck_only_while_requests_get_no_token():
    watch, tokens = LmWatch(costs_of(0.002), 60), []
    assert watch.advance(10_000) is None
    with watch.request(100, tokens):
        for _ in range(3):
            assert watch.advance(59) is None
            tokens.append(1)
            watch.advance(0)
    for _ in range(2):  # callers who give up
        with watch.request(100, []):
            cause = watch.advance(31)
    assert "no token for 62 s" in cause


def test_a_slow_machine_gets_longer_for_its_prompts():
    watch = LmWatch(costs_of(0.2), 60)
    with watch.request(2000, []):
        assert watch.advance(399) is None
        assert watch.advance(2)


def test_a_listener_is_not_idle_while_what_was_read_still_plays():
    utterance, watch = (
        Utterance(SimpleNamespace(post=lambda _: None), "speak", Options()),
        IdleWatch(300),
    )
    watch.add(utterance)
    for _ in range(2):
        utterance.mailbox.put("audio", seconds=1000)
    utterance.mailbox.get()
    watch.advance(0)
    watch.advance(1299)
    assert not utterance.mailbox.is_ended
    watch.advance(2)
    assert "read nothing" in str(utterance.mailbox.ending)
