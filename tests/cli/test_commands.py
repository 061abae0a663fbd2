import json
import os
import re
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest
import soundfile

from cosyvoice_vllm.cli import common, environment
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.version import VERSION
from tests.commands import run
from tests.listening import SENTENCES, error_rate, transcribe
from tests.paths import DEMO, ROOT

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_command_tells_its_version(name, monkeypatch, capsys):
    module, function = SCRIPTS[name].split(":")
    monkeypatch.setattr(sys, "argv", [name, "--version"])
    with pytest.raises(SystemExit) as caught:
        getattr(import_module(module), function)()
    assert (caught.value.code, capsys.readouterr().out) == (0, f"{name} {VERSION}\n")


def test_a_containers_version_variable_is_no_flag():
    parser = common.new_parser("cosyvoice-serve", None)
    assert vars(environment.parse(parser, [], {"COSYVOICE_VERSION": "0.2.0"})) == {}


def test_the_deployment_files_name_this_version():
    paths = [*(ROOT / "server").iterdir(), ROOT / "docs" / "deploying.md"]
    tags = {tag for p in paths for tag in re.findall(r"cosyvoice-vllm:([\d.]+)", p.read_text())}
    assert tags == {VERSION}


def test_say_streams_standard_input_into_a_wav_file(server, tmp_path):
    output = tmp_path / "out.wav"
    flags = ["--server", server.address, "--voice", "awb", "--seed", 4, "--stream-text"]
    result = run("say", "-", "-o", output, *flags, input=f"\ufeff{SENTENCES[3]}\r\n")
    assert (result.returncode, result.stdout) == (0, "")
    assert "seed 4" in result.stderr
    assert error_rate(SENTENCES[3], transcribe(*soundfile.read(output, dtype="float32"))) < 0.2


def test_say_picks_the_format_by_the_ending_and_can_write_to_a_pipe(server, tmp_path):
    flags = ["--server", server.address, "--sample-rate", 16000]
    run("say", "--convert", DEMO / "prompts/slt.wav", "-o", tmp_path / "a.flac", *flags, check=True)
    info = soundfile.info(tmp_path / "a.flac")
    assert (info.format, info.samplerate, round(info.duration)) == ("FLAC", 16000, 4)
    assert run("say", "Yes.", "-o", "-", *flags, text=False).stdout.startswith(b"RIFF")


def test_say_writes_word_times(server, tmp_path):
    flags = ["-o", tmp_path / "a.wav", "--server", server.address, "--word-times", "-"]
    result = run("say", "-", *flags, "--input-encoding", "cp1252", input=b"Pay \x8012.", text=False)
    times = json.loads(result.stdout)
    assert [word["text"] for word in times["words"]] == ["Pay", "€12."]
    assert 0 < times["words"][1]["sample_end"] <= soundfile.info(tmp_path / "a.wav").frames


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Hi", "--voice", "nobody"], "nobody"),
        ([" "], "nothing to speak"),
        (["Hi", "--speed", "9"], "speed"),
        (["Hi", "--reference-audio", "missing.wav"], "missing.wav cannot be read"),
    ],
)
def test_say_fails_in_one_line_and_keeps_the_old_file(server, tmp_path, arguments, cause):
    (output := tmp_path / "out.wav").write_text("old")
    result = run("say", *arguments, "-o", output, "--server", server.address)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
    assert output.read_text() == "old"


def test_a_dry_run_prints_segments_without_a_model():
    result = run("say", "--dry-run", "--lang", "en", f"{SENTENCES[10]} **42** 茶")
    assert result.stdout.splitlines() == [SENTENCES[10], "forty two 茶."]


def test_a_dry_run_keeps_accents_in_an_ascii_locale():
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for text in ("-", "The café."):
        result = run("say", text, "--dry-run", input="The café.", env=os.environ | locale)
        assert (result.stdout, result.stderr) == ("The café.\n", "")


@pytest.mark.parametrize("flags", [["Hello.", "--reference-audio"], ["--convert"]])
def test_say_does_not_read_a_clip_that_no_message_could_hold(tmp_path, flags):
    with (tmp_path / "huge.wav").open("wb") as clip:
        clip.truncate(1 << 30)
    result = run("say", *flags, tmp_path / "huge.wav", "-o", tmp_path / "a.wav")
    assert result.stderr.endswith("huge.wav is over the limit of 64 MiB.\n")


def test_serve_reports_a_bad_folder_in_one_line(tmp_path):
    result = run("serve", "--model-dir", tmp_path / "absent", "--port", 0)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith("absent does not exist.")
    assert "Traceback" not in result.stderr


def test_a_voice_added_without_a_server_is_there_for_the_next_process(tmp_path):
    where, clip = ["--voice-dir", tmp_path], DEMO / "prompts/rms.wav"
    run("voices", "add", "ann", clip, *where, "--model-dir", DEMO, check=True)
    assert run("voices", "list", *where).stdout.startswith("ann\tstore\t3.5 s")
    removal = run("voices", "remove", "ann", *where, check=True)
    assert "voice='ann' change=removed caller=default" in removal.stderr
    assert run("voices", "remove", "ann", *where).returncode == 1


def test_voices_lists_a_servers(server):
    assert run("voices", "list", "--server", server.address).stdout.startswith(
        "slt\tmodel, default"
    )


def test_bench_reports_the_standard_workload(server, tmp_path):
    files = ["--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    result = run("bench", "--server", server.address, "--streams", 1, "--seconds", 1, *files)
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert "first audio" in result.stdout
    assert (row["scenario"], row["speech_tokens"]) == ("streams", 200)
    assert 0 < row["first_token_ms"]["p50"] < row["first_audio_ms"]["p50"]
    assert row["throughput"] * row["seconds"] == pytest.approx(8 * row["num_requests"])
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("example", "output"),
    [("say_hello", "hello.wav"), ("stream_text", "twelve dollars"), ("in_process", "cloned.wav")],
)
def test_the_examples_run(server, tmp_path, example, output):
    argument = "torch" if example == "in_process" else server.address
    line = [sys.executable, ROOT / "client" / f"{example}.py", argument]
    assert output in subprocess.check_output(line, cwd=tmp_path, text=True)


def test_bench_brings_its_own_voices_and_takes_them_away(torch_server, tmp_path):
    load = "--rate", 0.01, "--voices", 2, "--text-rate", 200, "--client-processes", 2
    files = "--json", tmp_path / "out.json"
    with Client(torch_server.address) as client:
        before = client.voices()
        run("bench", "--server", torch_server.address, *load, "--seconds", 1, *files, check=True)
        assert client.voices() == before
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (row["scenario"], row["speech_tokens"]) == ("0.01 requests a second", 200)
    assert row["audible_ms"]["p50"] >= row["first_audio_ms"]["p50"]
    assert row["client_load"] > 0
