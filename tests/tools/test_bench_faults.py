"""The benchmark against a server that refuses or fails."""

import asyncio
import itertools
import json

import pytest

from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.engine.request.pipeline import Pipeline
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.bench.trial import run_trial
from tests.commands import run
from tests.rig import held_flow
from tests.speech_checks import SHORT


def test_the_benchmark_counts_refusals(rig):
    async def attempt():
        async with AsyncClient(rig.server.address) as client:
            with held_flow() as has_begun:
                served = asyncio.create_task(run_trial(lambda: client.stream(SHORT)))
                assert await asyncio.to_thread(has_begun.wait, 60)
                refused = await run_trial(lambda: client.stream(SHORT))
            return [await served, refused]

    result = Result("listeners", 2, asyncio.run(attempt()), 0, 1)
    assert (result.num_requests, result.num_refused, result.keeps_up) == (1, 1, False)


def test_a_failure_is_counted_and_loses_no_other_result(doomed, monkeypatch, tmp_path):
    numbers, decode = itertools.count(), Pipeline.decode

    async def fail_at_first(pipeline, segments):
        if not next(numbers):
            raise RuntimeError("a cosmic ray")
        return await decode(pipeline, [segments[0][:25]])

    monkeypatch.setattr(Pipeline, "decode", fail_at_first)
    load = "--decode", "--seconds", 1, "--json", tmp_path / "out.json"
    result = run("bench", "--server", doomed.server.address, *load)
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (result.returncode, row["num_failed"], row["speech_tokens"]) == (1, 1, 25)
    assert "Failed requests: 1. The first: Synthesis failed" in result.stderr
    assert "a cosmic ray" in row["first_failure"]

    async def fail(*_):
        raise RuntimeError("another")

    (tmp_path / "out.json").unlink()
    monkeypatch.setattr(Pipeline, "speak", fail)
    result = run("bench", "--server", doomed.server.address, *load, "--long-text")
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (result.returncode, row["scenario"], row["num_failed"]) == (1, "tokens to audio", 0)
    assert "No request was served" in result.stderr


def test_a_failed_warm_up_is_a_failure(doomed, monkeypatch, tmp_path):
    async def fail(*_):
        raise InternalFault

    class InternalFault(Exception):
        pass

    decode = Pipeline.decode
    monkeypatch.setattr(Pipeline, "decode", lambda own, segments: decode(own, [segments[0][:25]]))
    monkeypatch.setattr(Pipeline, "speak", fail)
    load = "--decode", "--seconds", 1, "--json", tmp_path / "out.json"
    result = run("bench", "--server", doomed.server.address, *load)
    summary = json.loads((tmp_path / "out.json").read_text())
    assert (result.returncode, summary["results"][0]["num_failed"]) == (1, 0)
    assert "Failed requests: 1. The first: Synthesis failed" in result.stderr
    assert "InternalFault" in summary["warm_up_failures"][0]


def test_a_request_alone_is_timed_in_three_ways(rig, tmp_path):
    result = run("bench", "--server", rig.server.address, "--alone", "--json", tmp_path / "a.json")
    assert result.returncode == 0, result.stderr
    rows = json.loads((tmp_path / "a.json").read_text())["results"]
    assert [row["scenario"] for row in rows] == ["alone: tokens", "alone: streamed", "alone: whole"]
    assert [row["throughput"] * row["seconds"] for row in rows] == pytest.approx([8, 8, 8])
