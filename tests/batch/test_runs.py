"""Runs on the demo model in this process."""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cosyvoice_vllm import ConfigurationError, Encoding, Output
from cosyvoice_vllm.audio import read_clip
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.lists import read_list
from cosyvoice_vllm.batch.manifest import open_manifest
from cosyvoice_vllm.batch.runner import Runner
from cosyvoice_vllm.batch.suspects import fault_of
from tests.batch.folders import WHOLE_SEGMENT, batch, entries, pcm
from tests.paths import DEMO

FORMAT_1 = Path(__file__).parent / "format_1"
DONE = (FORMAT_1 / "out" / "manifest.jsonl").read_text().splitlines()[0]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(synthesizer, tmp_path, out):
    """Returns the texts that reached the model. `spoil` may change what comes back."""

    def run(table, spoil=lambda speech, call: speech, **recipe):
        texts = []

        async def synthesize(text, **options):
            texts.append(text)
            return spoil(await synthesizer.astream(text, **options).collect(), len(texts))

        async def fingerprint(text, **options):
            return await asyncio.to_thread(synthesizer.fingerprint, text, **options)

        speaker = SimpleNamespace(synthesize=synthesize, fingerprint=fingerprint)
        (tmp_path / "list.csv").write_text(table)
        rows = read_list(tmp_path / "list.csv")
        with open_manifest(out) as manifest:
            asyncio.run(Runner(rows, Recipe(**recipe), manifest).run(speaker, 4))
            manifest.finish(row.id for row in rows)
        return texts

    return run


def test_a_row_is_what_the_api_gives_for_its_recorded_seed(run, synthesizer, out):
    run("id,text,voice,speed\n007,Hello.,rms,1.25", output=Output.BOTH, encoding=Encoding.FLAC)
    (entry,) = entries(out)
    speech = synthesizer.synthesize(
        "Hello.", voice="rms", speed=1.25, seed=entry["seed"], output="both"
    )
    assert json.loads((out / "007.tokens.json").read_text()) == [list(speech.tokens[0])]
    samples = read_clip((out / "007.flac").read_bytes()).samples
    assert samples == pytest.approx(speech.samples, abs=1e-3)
    assert entry["seconds"] == pytest.approx(speech.seconds)
    assert entry["num_speech_tokens"] == speech.finished.num_speech_tokens


def test_a_rerun_redoes_only_what_failed_changed_or_went_missing(run, tmp_path, out):
    shutil.copy(DEMO / "prompts" / "slt.wav", tmp_path / "clip.wav")
    table = "id,text,reference_audio\na,One.\nb,Two.\nc,Three.\nd,Four.,clip.wav\ne,Five.,late.wav"
    recipe = {"output": Output.TOKENS, "retries": 0}
    assert sorted(run(table, **recipe)) == ["Four.", "One.", "Three.", "Two."]
    assert "late.wav" in entries(out)[-1]["error"]
    (out / "c.tokens.json").write_text("[")
    for name in ("clip.wav", "late.wav"):
        shutil.copy(DEMO / "prompts" / "rms.wav", tmp_path / name)
    table = table.replace("Two", "Ten")
    assert sorted(run(table, **recipe)) == ["Five.", "Four.", "Ten.", "Three."]
    assert run(table, **recipe) == []
    assert [(e["id"], e["status"]) for e in entries(out)] == [(name, "done") for name in "abcde"]


def test_a_rerun_remakes_just_the_rows_whose_reading_would_differ(run, out):
    def made(table, **defaults):
        return run(table, output=Output.TOKENS, defaults={"max_tokens": 3, **defaults})

    table = "id,text\na,Use SQL.\nb,It is 5."
    assert len(made(table)) == 2
    assert made(table, pronunciations={"nginx": "engine x"}) == []
    assert made(table, voice="slt", speed=1.0) == []  # which are the defaults
    table = table.replace("5", "five")
    assert made(table, pronunciations={"SQL": "sequel"}) == ["Use SQL."]
    entry = entries(out)[1]
    assert (entry["text"], entry["segments"][0]["text_end"]) == ("It is five.", 11)
    assert len(made(table, pronunciations={"SQL": "sequel"}, voice="rms")) == 2


def test_the_engine_still_gives_the_digest_that_released_folders_hold(synthesizer):
    """Release afa3331 gave this one. With another, every finished row would be spoken again."""
    digest = synthesizer.fingerprint('It fell. <break time="1ms"/>It cost $5.')
    assert digest == "8deb083615b9f476e260d0adbe03f7c97e39550f9eb253e7d8d5f852caee5c20"


def test_a_mistaken_run_loses_no_finished_row(run, out):
    run("text\nOne.\nTwo.", output=Output.TOKENS)
    before = entries(out)
    run("text\nOne.", output=Output.TOKENS, defaults={"voice": "typo"})
    assert [entry["status"] for entry in entries(out)] == ["failed", "done"]
    assert run("text\nOne.\nTwo.", output=Output.TOKENS) == []
    assert entries(out) == before


def looping(speech):
    return replace(speech, tokens=(*speech.tokens[:-1], (1, 2, 3) * 50))


def test_a_suspect_segment_is_spoken_again_alone(run, synthesizer, out):
    def spoil(speech, call):
        return looping(speech) if call == 1 else speech

    texts = run(f'id,text,seed\na,"{WHOLE_SEGMENT} It is 5.",1', spoil, output=Output.BOTH)
    assert texts[1:] == ["It is five."]
    (entry,) = entries(out)
    first, second = entry["segments"]
    assert (entry["retried"], entry["suspect"]) == (True, False)
    assert (first["rejected"], second["rejected"]) == ([], [{"seed": 1, "fault": "loop"}])
    again = synthesizer.synthesize("It is five.", seed=second["seed"], output="both")
    assert json.loads((out / "a.tokens.json").read_text())[1] == list(again.tokens[0])
    assert len(pcm(out / "a.wav")) == round(first["end"] * 48000) + len(again.data)


def test_retries_end_and_the_row_is_flagged(run, out):
    texts = run("text\nHello.", lambda speech, _: looping(speech), output=Output.TOKENS)
    (entry,) = entries(out)
    (segment,) = entry["segments"]
    assert (len(texts), entry["status"], entry["suspect"]) == (3, "done", True)
    assert len({take["seed"] for take in (segment, *segment["rejected"])}) == 3


@pytest.mark.parametrize("limits", [{"max_tokens": 5}, {"min_tokens": 120, "max_tokens": 120}])
def test_the_users_own_cap_is_not_retried(run, out, limits):
    assert run("text\nHello.", output=Output.TOKENS, defaults=limits) == ["Hello."]
    (entry,) = entries(out)
    assert (entry["reason"], entry["suspect"]) == ("length", False)
    assert entry["num_speech_tokens"] == limits["max_tokens"]


@pytest.mark.parametrize(
    ("text", "tokens", "reason", "fault"),
    [
        ("The train was late again today.", range(60), "stop", None),
        ("第八章", range(30), "stop", None),
        ("The train was late again today.", range(60), "length", "length"),
        ("The train was late again today.", range(8), "stop", "duration"),
        ("Yes.", range(90), "stop", "duration"),
        ("The train was late again today.", [*range(40), *[7, 7, 9, 7, 8] * 25], "stop", "loop"),
    ],
)
def test_what_is_suspect(text, tokens, reason, fault):
    assert fault_of(text, tokens, reason, max_tokens=None) == fault


def test_two_runs_cannot_share_a_folder(out):
    with open_manifest(out), pytest.raises(ConfigurationError, match="Another"), open_manifest(out):
        pass


def test_a_format_1_folder_resumes_without_a_model(out):
    shutil.copytree(FORMAT_1 / "out", out)
    with (out / "manifest.jsonl").open("a") as manifest:
        manifest.write('{"format": 1, "id": "cut sho')
    flags = ["--output", "both", "--seed", "5", "--max-tokens", "13", "--sample-rate", "8000"]
    narration = ["--join", out / "all.wav", "--srt", out / "all.srt"]
    result = batch(
        FORMAT_1 / "list.csv", "--out-dir", out, "--model-dir", "/absent", *flags, *narration
    )
    assert (result.returncode, result.stdout[:20]) == (0, "Rows: 0 made, 2 kept")
    assert [entry["status"] for entry in entries(out)] == ["done", "done", "failed"]
    assert (out / "all.srt").read_text().endswith("00:00:01,020 --> 00:00:01,540\nIt is 5.\n\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"format": 2, "id": "a"}', "needs a newer"),
        ('{"audio": "a.wav"}', "not written by"),
        ('{"format": 1, "id": "\\ud800", "status": "failed"}', "lacks a sound `id`"),
        ('{"format": 1, "id": "a", "status": "failed", "previous": 1}', "a sound `previous`"),
        (DONE.replace('"suspect": false, ', ""), "lacks a sound `suspect`"),
        (DONE.replace('"start": 0.0', '"start": "0"'), "lacks a sound `segments`"),
    ],
)
def test_another_kind_of_manifest_is_left_alone(tmp_path, line, cause):
    (tmp_path / "manifest.jsonl").write_text(line)
    with pytest.raises(ConfigurationError, match=f"line 1: .*{cause}"), open_manifest(tmp_path):
        pass
    assert (tmp_path / "manifest.jsonl").read_text() == line
