"""The benchmark's arithmetic, on made-up times."""

import asyncio
import random
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from cosyvoice_vllm import Encoding, Finished, FinishReason, Timings
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.health.machine import Finding
from cosyvoice_vllm.engine.loading import load_voices
from cosyvoice_vllm.text import Tokenizer, split_text
from cosyvoice_vllm.tools.bench import headline
from cosyvoice_vllm.tools.bench.headline import Headline, tables
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.bench.scenarios import Scenarios, Workload, search_listeners
from cosyvoice_vllm.tools.bench.trial import Trial, standard_words
from cosyvoice_vllm.tools.seeded.folder import seeded_folder
from tests.commands import run

FINISHED = Finished(
    reason=FinishReason.LENGTH,
    num_text_tokens=25,
    num_speech_tokens=200,
    num_samples=192000,
    sample_rate=24000,
    encoding=Encoding.PCM_S16,
    seed=0,
    timings=Timings(tokens=0.03, flow=0.02),
)


def result_of(arrivals, num_clients=1, seconds=4):
    trial = Trial(sent_at=10, finished=FINISHED)
    for arrival in arrivals:
        trial.record_audio(*arrival)
    return Result("listeners", num_clients, [trial], 10, 10 + seconds)


def test_a_listener_has_no_buffer_but_what_has_arrived():
    result = result_of([(10.1, 0.4), (10.5, 1), (11.6, 2), (13.5, 1), (14.2, 5)])
    assert result.num_underruns == 1
    assert result.first_audio_ms["p50"] == pytest.approx(100)
    assert result.first_token_ms["p50"] == pytest.approx(50)
    assert result.throughput == pytest.approx(4.4 / 4)
    assert not result.keeps_up
    assert not result_of([(10.6, 8)]).keeps_up


@pytest.mark.parametrize("guess", [1, 90, 900])
def test_the_search_trusts_only_a_full_run(guess):
    results = []

    async def measure(count, seconds):
        most = 100 if seconds == 60 else 130
        results.append(result_of([(10.1 if count <= most else 11, 8)], count, seconds))
        return results[-1]

    asyncio.run(search_listeners(measure, guess, 60))
    last = results[-1]
    assert (last.keeps_up, last.seconds) == (True, 60)
    assert 89 <= last.num_clients <= 100


def test_the_seeded_model_gets_the_standard_workload():
    folder = open_folder(seeded_folder())
    tokenizer, voice = Tokenizer(folder.tokenizer_path), load_voices(folder, None).get(None)
    texts = {"".join(standard_words(random.Random(seed))) for seed in range(50)}
    assert len(texts) == 50
    assert {tuple(len(tokenizer.encode(s.text)) for s in split_text(text)) for text in texts} == {
        (25,)
    }
    assert (len(voice.tokens), len(voice.transcript_ids)) == (87, 15)


def test_sound_is_heard_when_playback_reaches_it():
    heard = result_of([(10.1, 0.3, None), (10.2, 1, 0.05), (10.3, 1, 0)])
    assert heard.audible_ms["p50"] == pytest.approx(450)
    assert result_of([(10.1, 0.3, None), (10.6, 1, 0.05)]).audible_ms["p50"] == pytest.approx(650)
    assert result_of([(10.1, 8, None)]).audible_ms is None


def test_arrivals_do_not_wait_for_each_other_and_draw_their_voices():
    class Callers:
        async def run(self, request):
            requests.append(request)
            await asyncio.sleep(0)
            if len(requests) >= 100:
                enough.set()
            await enough.wait()  # no request ends before a hundred are open
            trial = Trial(0, finished=FINISHED)
            trial.record_audio(1, 8)
            return trial

    requests, enough = [], asyncio.Event()
    scenarios = Scenarios(Callers(), Workload(["a", "b", "c"], text_rate=30))
    result = asyncio.run(scenarios.arrivals(2000, 0.25))
    assert 400 < result.num_requests == len(requests) < 600
    assert {request.options["voice"] for request in requests} == {"a", "b", "c"}
    assert {request.text_rate for request in requests} == {30}


def test_a_report_on_a_small_card_verifies_skips_what_cannot_fit_and_compares(
    tmp_path, monkeypatch
):
    started = []

    def diagnose(settings):
        yield Finding("Engine", "the GPU has 7.5 GiB free", (settings.memory_gib or 0) > 7.5)

    async def on_defaults(self, target):
        info = Mock(backend="vllm", lm_worker="vllm", arrangement="two-contexts")
        self._benches.append(Mock(info=info, failure=None, as_json=dict))
        started.append(("defaults", *target))

    async def streams(self, target, counts, seconds, flags):
        started.append((counts, *target))

    verified = Mock(stdout="ok    Waveform\n", returncode=0)
    monkeypatch.setattr(headline, "diagnose", diagnose)
    monkeypatch.setattr(headline, "verify_server", lambda flags: verified)
    monkeypatch.setattr(headline, "own_server", lambda flags, is_seeded: nullcontext(flags))
    monkeypatch.setattr(Headline, "_on_defaults", on_defaults)
    monkeypatch.setattr(Headline, "_streams", streams)
    Headline(tmp_path / "report.json", 1, 1).run(Settings(), [], is_seeded=True)
    assert started == [
        ("defaults",),
        ([8], "--memory-gib=7"),
        ([1, 64], "--lm-worker=vllm", "--arrangement=one-context"),
        ([1, 64], "--lm-worker=bursts", "--arrangement=two-contexts"),
        ([1, 64], "--lm-worker=bursts", "--arrangement=one-context"),
    ]
    written = (tmp_path / "report.md").read_text()
    assert "ok    Waveform" in written
    assert "Not measured with `--memory-gib=10`: the GPU has 7.5 GiB free" in written


def test_the_reports_tables():
    result = result_of([(10.1, 8)])
    result.gpu_gib = 9.66
    loads, stages = (table.splitlines() for table in tables({"1 stream": result}).split("\n\n"))
    assert loads[2] == "| 1 stream | 100 / 100 ms | 2× | 1 in 4 s | 0 | 0 | 0 | 9.7 GiB |"
    assert stages[2] == "| 1 stream | 0.0 | 0.0 | 30.0 | 0.0 | 20.0 | 0.0 |"
    assert {line.count("|") for line in loads} == {9}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate", "nan"], "not a positive number"),
        (["--voices", "2", "--voice", "a"], "not allowed with"),
        (["--report", "a.json", "--streams", "2"], "takes no --streams"),
        (["--report", "a.md"], "a .json file"),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, cause):
    result = run("bench", *flags)
    assert (result.returncode, cause in result.stderr) == (2, True)
