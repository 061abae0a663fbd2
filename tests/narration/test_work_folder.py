"""What a second run of cosyvoice-narrate keeps, speaks again, refuses and clears away."""

import os
import shutil
from pathlib import Path

import pytest

from tests.batch.folders import RELEASE
from tests.narration.files import decoded, sounds

BOOK = "# Rain\n\nIt fell all day. We sat inside. Night came.\n\n# Sun\n\nIt rose."
LONGER = "# Fog\n\nIt hid us.\n\n" + BOOK


@pytest.fixture
def narrate(command, engine):
    def narrate(book, *flags):
        Path("book.md").write_text(book)
        status, _, errors = command("narrate", "book.md", *flags)
        assert status == 0, errors
        return engine.take_texts()

    return narrate


def names(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def test_an_edit_remakes_one_sentence_and_gives_the_same_book_as_a_fresh_run(narrate):
    narrate(BOOK, "-o", "a.wav")
    edited = BOOK.replace("inside", "by the fire")
    assert narrate(edited, "-o", "a.wav", "--subtitles", "a.srt") == ["We sat by the fire."]
    narrate(edited, "-o", "b.wav", "--subtitles", "b.srt")
    assert (decoded("a.wav") == decoded("b.wav")).all()
    assert Path("a.srt").read_text() == Path("b.srt").read_text()
    assert narrate(edited.replace(" Night", "\n\nNight"), "-o", "a.wav") == []


def test_trying_a_voice_on_one_chapter_keeps_the_approved_takes(narrate):
    narrate(BOOK, "-o", "a.wav")
    approved = Path("a.wav").read_bytes()
    assert narrate(BOOK, "-o", "a.wav", "--chapters", 2, "--voice", "low") == ["It rose.", "Sun"]
    assert narrate(BOOK, "-o", "a.wav") == []
    assert Path("a.wav").read_bytes() == approved


def test_a_retake_is_found_by_its_time_in_a_book_or_a_chapter(narrate):
    narrate(BOOK, "-o", "a.wav", "--seed", 1)
    time = f"0:{sounds(decoded('a.wav'))[2, 1] + 0.2:05.2f}"
    assert narrate(BOOK, "-o", "a.wav", "--seed", 1, "--retake", time) == ["We sat inside."]
    narrate(BOOK, "-o", "out/")
    retaken = narrate(BOOK, "-o", "out/", "--retake", "2@0:02", "--retake", "night came")
    assert retaken == ["It rose.", "Night came."]


def test_a_retake_is_found_by_its_time_in_a_dub(command, engine):
    cues = "1\n00:00:01,000 --> 00:00:02,000\nOne.\n\n2\n00:01:00,000 --> 00:01:02,000\nTwo.\n"
    Path("a.srt").write_text(cues)
    command("narrate", "a.srt", "-o", "a.wav")
    engine.take_texts()
    assert command("narrate", "a.srt", "-o", "a.wav", "--retake", "1:00")[0] == 0
    assert engine.take_texts() == ["Two."]


def test_our_stale_chapters_go_and_the_users_files_stay(narrate):
    narrate(BOOK, "-o", "out/", "--subtitles", "a.srt")
    Path("out/02 Sun.srt").write_text("corrected by hand")
    Path("out/09 Notes.mp3").write_text("mine")
    narrate(LONGER, "-o", "out/", "--subtitles", "a.srt", "--chapters", 2)
    assert "01 Rain.mp3" not in names("out") and "02 Sun.mp3" in names("out")
    narrate(LONGER, "-o", "out/", "--subtitles", "a.srt")
    ours = [f"{stem}.{end}" for stem in ("01 Fog", "02 Rain", "03 Sun") for end in ("mp3", "srt")]
    assert names("out") == sorted([*ours, "02 Sun.srt", "09 Notes.mp3"])


def test_a_chapter_does_not_replace_a_users_file(narrate, command, engine):
    narrate(BOOK, "-o", "out/", "--chapters", 1)
    Path("out/02 Sun.mp3").write_text("mine")
    status, _, errors = command("narrate", "book.md", "-o", "out/")
    assert (status, engine.calls, Path("out/02 Sun.mp3").read_text()) == (2, [], "mine")
    assert "02 Sun.mp3 would be overwritten" in errors
    assert narrate(BOOK, "-o", "out/", "--overwrite") == ["It rose.", "Sun"]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_released_work_folder_resumes_with_nothing_remade(narrate, is_edited):
    shutil.copytree(RELEASE / "chapters", "out")
    book = (RELEASE / "book.md").read_text()
    flags = ["-o", "out/", "--format", "opus", "--subtitles", "a.srt", "--sample-rate", 8000]
    if is_edited:
        book = "# Fog\n\nIt hid.\n\n" + book.replace("sat", "ran")
    assert narrate(book, *flags, "--seed", 5) == (
        ["Fog", "It hid.", "We ran."] if is_edited else []
    )
    assert len(names("out")) == (6 if is_edited else 4)


@pytest.mark.parametrize("is_written", [False, True])
def test_an_interrupted_chapter_claims_no_later_file(narrate, command, monkeypatch, is_written):
    def interrupt(*_):
        raise KeyboardInterrupt

    narrate(BOOK, "-o", "out/", "--chapters", 1 if is_written else 2)
    with monkeypatch.context() as patch:
        patch.setattr("cosyvoice_vllm.narration.sounds.Mixer.finish", interrupt)
        assert command("narrate", "book.md", "-o", "out/")[0] == 130
    Path("out/01 Rain.mp3").write_text("mine")
    assert command("narrate", "book.md", "-o", "out/")[0] == 2
    assert Path("out/01 Rain.mp3").read_text() == "mine"


def test_subtitles_corrected_in_a_released_folder_are_the_users(command):
    shutil.copytree(RELEASE / "chapters", "out")
    os.utime("out/01 Rain.opus", (0, 0))
    Path("out/01 Rain.srt").write_text("corrected by hand")
    flags = ["-o", "out/", "--format", "opus", "--subtitles", "a.srt"]
    status, _, errors = command("narrate", RELEASE / "book.md", *flags)
    assert (status, "01 Rain.srt would be overwritten" in errors) == (2, True)
