"""No file of the user's is replaced, and a run that cannot go on ends with one line."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from cosyvoice_vllm import EngineError, UnavailableError
from cosyvoice_vllm.core.files import open_atomically, temporary_path
from tests.batch.folders import entries
from tests.paths import DEMO

CLIP = DEMO / "prompts" / "slt.wav"


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out-dir", "out", "--join", "anna.wav"], "uses it for something else"),
        (["--out-dir", "out", "--join", "link.wav"], "uses it for something else"),
        (["--out-dir", "out", "--join", "a.wav", "--srt", "mine/../a.wav"], "something else"),
        (["--out-dir", "out", "--join", "a.wav", "--srt", "a.csv"], "something else"),
        (["--out-dir", ".", "--overwrite"], "anna.wav would be overwritten by this row"),
        (["--out-dir", "mine"], "mine/b.wav would be overwritten"),
    ],
)
def test_a_users_file_is_never_replaced(command, engine, flags, cause, dry_run):
    Path("mine").mkdir()
    for name in ("anna.wav", "mine/b.wav"):
        shutil.copy(CLIP, name)
    Path("link.wav").symlink_to("anna.wav")
    Path("a.csv").write_text("id,text,reference_audio\nanna,One.,\nb,Two.,anna.wav")
    status, _, errors = command("batch", "a.csv", *flags, *dry_run)
    assert (status, engine.calls) == (2, [])
    assert cause in errors
    assert Path("anna.wav").read_bytes() == Path("mine/b.wav").read_bytes() == CLIP.read_bytes()


def test_overwrite_allows_it_and_prune_spares_a_clip(command):
    Path("a.csv").write_text("id,text\nanna,One.")
    Path("anna.wav").write_text("old")
    assert command("batch", "a.csv", "--out-dir", ".", "--overwrite")[0] == 0
    Path("a.csv").write_text("id,text,reference_audio\nb,Two.,anna.wav")
    assert "deleted: 0" in command("batch", "a.csv", "--out-dir", ".", "--prune")[1]
    assert Path("anna.wav").read_bytes().startswith(b"RIFF")


def test_a_killed_runs_temporary_file_goes_but_not_a_live_one(command):
    Path("a.txt").write_text("One.")
    left = temporary_path(Path())
    left.write_text("half a book")
    with open_atomically(Path("other.wav")):
        assert command("batch", "a.txt", "--out-dir", "out", "--join", "all.wav")[0] == 0
    assert (left.exists(), Path("other.wav").exists()) == (False, True)


def test_a_full_disk_is_one_line_and_loses_nothing(command, engine, monkeypatch):
    Path("a.txt").write_text("One.\nTwo.")
    command("batch", "a.txt", "--out-dir", "out")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, errors = command("batch", "a.txt", "--out-dir", "out", "--voice", "low")
    assert (status, errors.count("\n"), "No space left" in errors) == (2, 1, True)
    assert "0 made, 2 kept" in command("batch", "a.txt", "--out-dir", "out")[1]


def test_an_engine_that_dies_with_every_row_in_flight_is_one_line(command, engine, monkeypatch):
    monkeypatch.setattr("cosyvoice_vllm.batch.runner._DEATH_SECONDS", 0)

    async def dead(text, **options):
        raise UnavailableError("The language model's process has died.")

    def spoil(text, speech):
        if len(engine.calls) == 3:
            engine.fingerprint = dead
        raise EngineError("The language model's process has died.")

    engine.spoil = spoil
    Path("a.txt").write_text("One.\nTwo.\nThree.")
    status, _, errors = command("batch", "a.txt", "--out-dir", "out")
    assert (status, errors) == (2, "cosyvoice-batch: The language model's process has died.\n")
    assert entries(Path("out")) == []


def test_joining_does_not_replace_the_speech_of_an_earlier_list(command):
    Path("a.csv").write_text("id,text\nintro,One.")
    command("batch", "a.csv", "--out-dir", "out")
    before = Path("out/intro.wav").read_bytes()
    Path("a.csv").write_text("id,text\nb,Two words.")
    assert command("batch", "a.csv", "--out-dir", "out", "--join", "out/intro.wav")[0] == 2
    assert Path("out/intro.wav").read_bytes() == before
    assert command("batch", "a.csv", "--out-dir", "out", "--join", "intro.wav")[0] == 0
