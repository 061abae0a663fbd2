"""No file of the user's is replaced, and a run that cannot go on ends with one line."""

import errno
import os
import re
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


def edit_in_place(name):
    """Changes one byte, as a new gain or a corrected letter would, and returns the content."""
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 2] ^= 1
    Path(name).write_bytes(data)
    return data


@pytest.mark.parametrize("name", ["01 Rain.wav", "01 Rain.srt"])
def test_an_edit_that_keeps_a_chapters_size_is_noticed_and_a_copy_is_no_edit(command, name):
    Path("book.md").write_text("# Rain\n\nIt fell.\n\n# Sun\n\nIt rose.")
    arguments = ["narrate", "book.md", "--format", "wav", "--subtitles", "a.srt", "-o"]
    command(*arguments, "first/")
    shutil.copytree("first", "out", copy_function=shutil.copyfile)
    assert command(*arguments, "out/")[0] == 0
    edited = edit_in_place(f"out/{name}")
    status, _, errors = command(*arguments, "out/")
    assert (status, f"{name} would be overwritten" in errors) == (2, True)
    Path("book.md").write_text("# Fog\n\nIt hid.\n\n" + Path("book.md").read_text())
    assert command(*arguments, "out/")[0] == 0
    assert (Path("out", name).read_bytes(), Path("out/02 Sun.wav").exists()) == (edited, False)


def test_an_edit_that_keeps_a_rows_size_stays_with_the_row_and_is_not_pruned(command, engine):
    def run(text, *flags):
        Path("a.txt").write_text(text)
        assert command("batch", "a.txt", "--out-dir", "out", *flags)[0] == 0
        return engine.take_texts()

    run("One.\nTwo.")
    one = edit_in_place("out/000001.wav")
    two = edit_in_place("out/000002.wav")
    assert run("Zero.\nOne.\nTwo.") == ["Zero."]
    assert (Path("out/000002.wav").read_bytes(), list(Path("out/.takes").glob("0*"))) == (one, [])
    assert run("Zero.\nNew.", "--prune") == ["New."]
    assert [path.read_bytes() for path in Path("out/.takes").glob("0*")] == [one]
    assert Path("out/000003.wav").read_bytes() == two


def test_records_without_a_digest_still_go_by_size(command, engine):
    Path("book.md").write_text("# Rain\n\nIt fell.")
    arguments = ["narrate", "book.md", "--format", "wav", "-o", "out/"]
    command(*arguments)
    for path in (*Path("out/.parts/.outputs").iterdir(), Path("out/.parts/manifest.jsonl")):
        older, count = re.subn(r', "digest": "\w+"', "", path.read_text())
        assert count
        path.write_text(older.replace('"format": 2', '"format": 1'))
    Path("book.md").write_text("# Rain\n\nSo it ended.")
    status, output, _ = command(*arguments, "--prune")
    assert (status, "1 made, 1 kept" in output, "deleted: 1" in output) == (0, True, True)
