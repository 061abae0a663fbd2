"""Metrics, the request log and the dashboard."""

import json
import logging
import re

import pytest

from cosyvoice_vllm import VoiceNotFoundError
from cosyvoice_vllm.core.caller import Caller
from cosyvoice_vllm.core.options import Options
from tests.paths import ROOT
from tests.rig import held_flow, metrics_of
from tests.speech_checks import SHORT

_NAME = re.compile(r"cosyvoice_(?!vllm)\w+")


def test_a_request_shows_in_the_metrics(rig):
    rig.client.synthesize(SHORT, max_tokens=5)  # waits out any batch that an earlier test has left
    before = metrics_of(rig.server.http_address)
    with held_flow() as has_begun:
        stream = rig.client.stream(SHORT, voice="awb")
        assert has_begun.wait(60)
        assert rig.metric("cosyvoice_active_streams") == 1
        assert 0 < rig.metric("cosyvoice_cache_pages_in_use") < rig.metric("cosyvoice_cache_pages")
    speech = stream.collect()
    after = metrics_of(rig.server.http_address)
    rise = {key: value - before.get(key, 0) for key, value in after.items()}
    assert rise["cosyvoice_finished_requests_total", "stop"] == 1
    assert rise["cosyvoice_first_audio_seconds_count",] == 1
    assert rise["cosyvoice_audio_seconds_total",] == pytest.approx(speech.seconds)
    assert rise["cosyvoice_batch_size_count",] > 0
    assert after["cosyvoice_active_streams",] == after["cosyvoice_cache_pages_in_use",] == 0


def test_each_request_logs_one_line_with_its_id_and_no_text(rig, caplog):
    caplog.set_level(logging.INFO, "cosyvoice_vllm")
    finished = rig.client.synthesize("Secret words.").finished
    reply = rig.http.post("/v1/audio/speech", json={"input": "Secret words."})
    with pytest.raises(VoiceNotFoundError):
        rig.client.synthesize("Secret words.", voice="secret")
    rollout = rig.client.rollout("Secret words.", max_tokens=2)
    rig.wait_until_idle()
    lines = [r.message for r in caplog.records if r.name == "cosyvoice_vllm.requests"]
    fields = [dict(pair.split("=") for pair in line.split()) for line in lines]
    assert [line["reason"] for line in fields] == ["stop", "stop", "invalid", "stop"]
    assert [(line["kind"], line["request"]) for line in fields if line["reason"] == "stop"] == [
        ("speak", finished.request_id),
        ("speak", reply.headers["x-request-id"]),
        ("rollout", rollout.request_id),
    ]
    assert "secret" not in caplog.text.lower()


def test_usage_is_counted_by_caller_and_a_trace_id_stays_one_word(rig, caplog):
    caplog.set_level(logging.INFO, "cosyvoice_vllm")
    caller = Caller("北 north", trace="00-af76-01\nreason=x \x1b[2J")
    list(rig.engine.speak(Options(min_tokens=5, max_tokens=5), "Hello.", caller=caller))
    (line,) = [r.message for r in caplog.records if r.name == "cosyvoice_vllm.requests"]
    assert line.endswith(" caller=北%20north characters=6 trace=00-af76-01%0Areason%3Dx%20%1B%5B2J")
    for name, value in {"requests": 1, "characters": 6, "audio_seconds": 0.2}.items():
        series = f'cosyvoice_caller_{name}_total{{caller="{caller.name}"}} {float(value)}\n'
        assert series in rig.engine.metrics().decode()


def test_the_dashboard_and_the_manual_name_every_metric_and_no_other(rig):
    def family(name):
        return re.sub(r"_(bucket|count|sum)$", "", name)

    rig.client.synthesize(SHORT, max_tokens=5)  # a caller's series begin with its first request
    served = {name for name, *_ in metrics_of(rig.server.http_address) if "_created" not in name}
    panels = json.loads((ROOT / "server/grafana-dashboard.json").read_text())["panels"]
    shown = {name for p in panels for t in p["targets"] for name in _NAME.findall(t["expr"])}
    documented = set(_NAME.findall((ROOT / "docs/operating.md").read_text()))
    assert shown <= served
    assert set(map(family, shown)) == set(map(family, served)) == documented
