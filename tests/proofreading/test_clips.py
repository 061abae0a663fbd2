"""cosyvoice-voices add, on a folder."""

import sys

import pytest

from cosyvoice_vllm.cli import voices
from cosyvoice_vllm.voices import VoiceStore
from tests.paths import DEMO

TRANSCRIPT = (DEMO / "prompts/rms.txt").read_text().strip()


@pytest.fixture
def add(monkeypatch, tmp_path, capsys):
    """Adds the clip, and gives the stored transcript and standard error."""

    def add(*flags, model="openai/whisper-tiny"):
        where = ["--voice-dir", tmp_path, "--model-dir", DEMO, "--asr-model", model]
        line = ["voices", "add", "ann", DEMO / "prompts/rms.wav", "--replace", *where, *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, line)))
        voices.main()
        (voice,) = VoiceStore(tmp_path).list()
        return voice.transcript, capsys.readouterr().err

    return add


def test_a_transcript_is_written_and_then_passes_the_check(add):
    written, _ = add("--transcribe")
    assert written.lower().split()[:4] == TRANSCRIPT.lower().split()[:4]
    _, errors = add("--transcript", f"You are a helpful assistant.<|endofprompt|>{written}")
    assert "transcript" not in errors


def test_a_wrong_transcript_is_stored_with_its_differences_named(add):
    wrong = TRANSCRIPT + " Good night."
    stored, errors = add("--transcript", wrong)
    assert stored == wrong
    assert 'missing "Good night"' in errors


def test_a_check_that_cannot_be_made_says_so_and_loses_no_voice(add, monkeypatch, tmp_path):
    stored, errors = add("--transcript", TRANSCRIPT, model=tmp_path)
    assert stored == TRANSCRIPT
    assert "was not checked" in errors
    assert "was not checked" not in add("--transcript", TRANSCRIPT, "--no-check", model=tmp_path)[1]
    monkeypatch.setitem(sys.modules, "cosyvoice_vllm.proofreading.comparison", None)
    assert "with the extra [asr]" in add("--transcript", TRANSCRIPT)[1]
