"""Refusals and idle limits, as callers see them."""

import json
import threading

import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import DeadlineExceededError, OverloadedError, Segment
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine import supervisor
from cosyvoice_vllm.engine.request import handles
from cosyvoice_vllm.voices import VoiceLibrary
from tests.rig import held_flow, held_lm
from tests.speech_checks import CLIP_PATH, SENTENCE, SHORT
from tests.waiting import wait_until


def test_every_transport_refuses_while_the_admitted_stream_goes_on(rig, monkeypatch):
    before = rig.metric("cosyvoice_refused_requests_total", priority="live")
    monkeypatch.delattr(VoiceLibrary, "from_clip")  # a refusal comes before any work on the clip
    with held_flow() as has_begun:
        admitted = rig.client.stream(SHORT)
        assert has_begun.wait(60)
        with pytest.raises(OverloadedError, match="1 live streams at once"):
            rig.client.synthesize(SHORT, reference_audio=CLIP_PATH.read_bytes())
        reply = rig.http.post("/v1/audio/speech", json={"input": SHORT})
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        with connect(f"ws://{rig.server.http_address}/v1/audio/conversation") as socket:
            socket.send(json.dumps({"type": "open", "utterance_id": "a"}))
            assert json.loads(socket.recv(60))["error"]["code"] == "overloaded"
        batch = rig.client.stream(SHORT, priority="batch")
        wait_until(lambda: rig.metric("cosyvoice_active_streams") == 2)
    assert admitted.collect().seconds > 0
    assert batch.collect().seconds > 0
    assert rig.metric("cosyvoice_refused_requests_total", priority="live") == before + 3


def test_waiting_batch_requests_are_bounded(rig, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_OPEN_CALLS", 2)
    *kept, excess = (rig.engine.speak(Options(priority="batch")) for _ in range(3))
    with pytest.raises(OverloadedError, match="2 batch requests"):
        list(excess)
    for utterance in kept:
        assert not utterance.mailbox.is_ended
        utterance.cancel()


def test_open_rollouts_are_bounded(rig, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_OPEN_CALLS", 1)
    with held_lm() as has_begun:
        kept = rig.engine.training.rollout(Options(max_tokens=2), SHORT, 1)
        assert has_begun.wait(60)
        with pytest.raises(OverloadedError, match="1 rollouts"):
            rig.client.score(SHORT, [1, 2])
    assert len(kept.result(60).samples) == 1


def test_work_without_a_listener_leaves_places_in_the_lm(rig):
    brief = {"max_tokens": 1, "mode": "speaker"}
    with held_lm():
        rollout = rig.engine.training.rollout(Options(**brief), SHORT, 256)
        wait_until(lambda: rig.engine.info().num_lm_requests == 192)
        tokens = rig.engine.speak(Options(output="tokens", **brief), SHORT)
        live = rig.engine.speak(Options(**brief), SHORT)
        wait_until(lambda: rig.engine.info().num_lm_requests > 192)
        assert rig.engine.info().num_lm_requests == 193
    assert len(rollout.result(60).samples) == 256
    assert [list(utterance)[-1].num_speech_tokens for utterance in (tokens, live)] == [1, 1]


def test_a_caller_who_stops_writing_holds_up_nobody_and_times_out(rig):
    over = threading.Event()

    def pieces():
        yield "Let me "
        over.wait()

    with rig.client.stream(pieces(), interleaving="sentence") as stalled:
        scheduler = rig.engine._stages.renderer._scheduler
        wait_until(lambda: any(job.is_waiting_for_text for job in list(scheduler.load.running)))
        assert rig.client.synthesize(SHORT).seconds > 0
        rig.skip(0)
        rig.skip(200)
        assert rig.client.info().num_utterances == 1
        rig.skip(101)
        with pytest.raises(DeadlineExceededError, match="sent no text for 300 s"):
            list(stalled)
    over.set()


def test_writing_restarts_the_idle_time(rig):
    utterance = rig.engine.speak(Options(interleaving="sentence"))
    for _ in range(3):
        utterance.append("")
        rig.skip(0)
        rig.skip(200)
    assert not utterance.mailbox.is_ended
    utterance.cancel()


def test_a_caller_who_stops_reading_times_out(rig, monkeypatch):
    monkeypatch.setattr(handles, "MAX_UNREAD_SECONDS", 0.1)
    options = Options(max_tokens=5, speed=0.25, mode="speaker")
    utterance = rig.engine.speak(options, f"{SENTENCE} " * 200)
    events = iter(utterance)
    while utterance.mailbox.seconds_read < 0.5:
        next(events)
    wait_until(lambda: utterance.mailbox.is_full)
    rig.skip(0)
    rig.skip(310)
    with pytest.raises(DeadlineExceededError, match="read nothing for 300 s"):
        assert all(isinstance(event, Segment) for event in events)


def test_audio_that_nobody_collects_is_dropped(rig):
    utterance = rig.engine.speak(Options(), SHORT)
    wait_until(lambda: utterance.mailbox.is_ended)
    rig.skip(301)
    with pytest.raises(DeadlineExceededError):
        next(iter(utterance))
