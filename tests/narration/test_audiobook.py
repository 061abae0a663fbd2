"""From a book to its files, on a stand-in engine."""

import itertools
import re
from pathlib import Path

import av
import pysubs2
import pytest

from cosyvoice_vllm import EngineError
from tests.batch.stand_in import RATE, WORD_SECONDS
from tests.narration.files import decoded, epub, ffmpeg_loudness, gaps, picture, pitches, sounds

BOOK = """# Chapter 1

It rained all day. We stayed in.

Night came. <break time="1300ms"/> So did sleep.

* * *

The sun rose.

# Chapter 2: A/B

We left.
"""


@pytest.fixture
def narrate(command):
    Path("book.md").write_text(BOOK)
    return lambda *flags: command("narrate", "book.md", *flags)


@pytest.mark.parametrize("ending", ["m4b", "m4a", "mp3", "opus", "ogg", "flac", "wav"])
def test_pauses_and_loudness_are_as_asked(narrate, ending):
    flags = ["--sentence-pause", 0.3, "--paragraph-pause", 0.7, "--scene-pause", 1.1]
    assert narrate("-o", f"a.{ending}", *flags, "--chapter-pause", 2, "--loudness", -20)[0] == 0
    samples = decoded(f"a.{ending}")
    assert gaps(samples) == pytest.approx([0.7, 0.3, 0.7, 1.3, 1.1, 2, 0.7], abs=0.05)
    assert ffmpeg_loudness(samples) == pytest.approx(-20, abs=0.6)
    for start, end in sounds(samples):
        sound = samples[round(start * RATE) : round(end * RATE)]
        assert ffmpeg_loudness(sound) == pytest.approx(-20, abs=0.7)


def test_pauses_of_nothing_lose_no_speech(narrate):
    Path("book.md").write_text("One two. Three four.\n\nFive.")
    assert narrate("-o", "a.wav", "--sentence-pause", 0, "--paragraph-pause", 0)[0] == 0
    ((start, end),) = sounds(decoded("a.wav"))
    assert end - start == pytest.approx(5 * WORD_SECONDS, abs=0.03)


def test_an_m4b_has_chapter_marks_tags_and_the_cover(command):
    documents = {"b.xhtml": "<h1>Rain</h1><p>It fell.</p>", "a.xhtml": "<p>It shone.</p>"}
    Path("a.epub").write_bytes(epub(documents, {"b.xhtml": "雨 &lt;1&gt;", "a.xhtml": "Sun"}))
    assert command("narrate", "a.epub", "-o", "a.m4b")[0] == 0
    starts = sounds(decoded("a.m4b"))[:, 0]
    with av.open("a.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("Rain & Café", "The Author")
        chapters = file.chapters()
        assert bytes(next(file.demux(video=0))) == picture()
    assert [chapter["metadata"]["title"] for chapter in chapters] == ["雨 <1>", "Sun"]
    marks = [float(chapter["start"] * chapter["time_base"]) for chapter in chapters]
    assert starts[[0, 2]] - marks == pytest.approx(0.25, abs=0.03)


def test_a_folder_gets_a_file_for_each_chapter(narrate, engine):
    Path("cover.jpg").write_bytes(picture("mjpeg"))
    assert narrate("-o", "out/", "--subtitles", "a.vtt", "--cover", "cover.jpg")[0] == 0
    names = ["01 Chapter 1.mp3", "01 Chapter 1.vtt", "02 Chapter 2 A B.mp3", "02 Chapter 2 A B.vtt"]
    assert sorted(path.name for path in Path("out").glob("0*")) == names
    with av.open(f"out/{names[2]}") as file:
        assert (file.metadata["title"], file.metadata["track"]) == ("Chapter 2: A/B", "2")
        assert bytes(next(file.demux(video=0))) == picture("mjpeg")
    cues = pysubs2.load(f"out/{names[3]}")
    assert [(cue.start, cue.text) for cue in cues] == [(250, "Chapter 2: A/B"), (1900, "We left.")]
    assert "0 made, 2 kept" in narrate("-o", "out", "--format", "flac", "--chapters", 2)[1]
    assert [path.name for path in Path("out").glob("*.flac")] == ["02 Chapter 2 A B.flac"]


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_subtitles_have_two_short_lines_at_the_times_of_their_words(narrate, name):
    long = "“When the rain had stopped at last, and the river was back between its banks, " * 3
    text = f"{long}we left.” It cost $12.50."
    chinese = "他说，" + "今天的天气很好，我们一起去公园散步吧，" * 3 + "好。"
    Path("book.md").write_text(f"# Chapter IV\n\n{text}\n\n{chinese}")
    assert narrate("-o", "a.wav", "--subtitles", name)[0] == 0
    cues = pysubs2.load(name)
    assert Path(name).read_text().startswith("WEBVTT") == name.endswith("vtt")
    whole = "".join(cue.plaintext for cue in cues)
    assert re.sub(r"\s", "", whole) == re.sub(r"\s", "", f"Chapter IV {text} {chinese}")
    for cue in cues:
        lines = cue.plaintext.split("\n")
        assert len(lines) <= 2 and max(len(line.encode("gb18030")) for line in lines) <= 42
    start = sounds(decoded("a.wav"))[1, 0]
    for cue in cues[1:4]:
        assert cue.start / 1000 == pytest.approx(start, abs=0.02)
        start += len(cue.plaintext.split()) * WORD_SECONDS
    assert all(cue.start < cue.end <= after.start for cue, after in itertools.pairwise(cues))


def test_quoted_speech_gets_the_second_voice(narrate):
    Path("book.md").write_text("“Come in,” she said. “Sit down.” The so-called “host” sat.")
    assert narrate("-o", "a.wav", "--voice", "low", "--dialogue-voice", "high")[0] == 0
    assert pitches(decoded("a.wav")) == [800, 200, 800, 200]
    assert gaps(decoded("a.wav")) == pytest.approx([0.2, 0.45, 0.45], abs=0.02)


def test_a_rerun_makes_only_the_changed_paragraphs(narrate, engine):
    narrate("-o", "a.wav")
    engine.take_texts()
    edited = BOOK.replace("It rained", "A new start.\n\nIt rained").replace("rose", "set")
    Path("book.md").write_text(edited)
    assert narrate("-o", "a.wav")[0] == 0
    assert engine.take_texts() == ["A new start.", "The sun set."]
    flags = ["--subtitles", "a.srt", "--loudness", -16, "--sentence-pause", 1]
    assert narrate("-o", "a.mp3", *flags)[0] == 0
    assert engine.take_texts() == []
    engine.weights = "second"
    assert "7 made, 0 kept" in narrate("-o", "a.wav")[1]


def test_a_paragraph_that_fails_is_named_and_loses_no_other(narrate, engine):
    def spoil(text, speech):
        if "sun" in text:
            raise EngineError("The audio is not finite.")
        return speech

    engine.spoil = spoil
    status, _, errors = narrate("-o", "a.wav")
    assert (status, Path("a.wav").exists()) == (1, False)
    assert "book.md, chapter 1, paragraph 4 (The sun rose.): The audio is not finite." in errors
    engine.take_texts()
    engine.spoil = lambda text, speech: speech
    assert narrate("-o", "a.wav")[0] == 0
    assert engine.take_texts() == ["The sun rose."]


def test_a_dry_run_prints_what_the_model_is_given(narrate, engine):
    Path("book.md").write_text("# Chapter IV\n\nIt cost $5. “No!” I said.\n\n* * *\n\nWe left.")
    status, output, _ = narrate("--dry-run", "--dialogue-voice", "high", "-o", "a.m4b")
    assert (status, engine.calls, [path.name for path in Path().iterdir()]) == (0, [], ["book.md"])
    assert output.startswith(
        "== 1. Chapter IV\n\nChapter four.\n\nIt cost five dollars.\n{high} “No!”\nI said.\n\n"
        "* * *\n\nWe left.\n"
    )
    assert output.endswith("   1  00:00:09  Chapter IV\nExpected length: 00:00:09\n")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dialogue-voice", "nobody"], "there is no voice 'nobody'"),
        (["-o", "a.avi"], "-o must end in one of"),
        (["-o", "absent/a.wav"], "cannot be written"),
        (["--cover", "book.md"], "is not a JPEG or PNG"),
        (["--reference-audio", "book.md"], "clip"),
        (["--lang", "klingon"], "Unknown language"),
        (["--chapters", "2"], "There is no chapter 2"),
        (["--scene-pause", "nan"], "a pause must be"),
        (["--max-speed", "1.2"], "is for subtitles"),
    ],
)
def test_a_mistake_is_reported_once_and_before_any_speech(narrate, engine, flags, cause):
    Path("book.md").write_text("“One,” I said.\n\n“Two,” I said.")
    status, _, errors = narrate("-o", "a.wav", *flags)
    assert (status, engine.calls, errors.splitlines()[-1].count(cause) > 0) == (2, [], True)
    assert errors.count("cosyvoice-narrate: ") == 1


def test_a_dry_run_reads_the_numerals_of_stories_and_sections(command):
    Path("a.txt").write_text("STORY I. RAIN\n\nI.\n\nI ran.\n\nII. SUN\n\nSo did I.")
    lines = command("narrate", "a.txt", "--dry-run")[1].splitlines()
    said = ["STORY one.", "RAIN.", "one.", "I ran.", "two.", "SUN.", "So did I."]
    assert [line for line in lines if line.endswith(".")] == said


def test_a_missing_codec_is_reported_before_any_speech(narrate, engine, monkeypatch):
    from cosyvoice_vllm.narration import audio_files

    absent = audio_files._Format("mp3", "absent", "mp3")
    monkeypatch.setitem(audio_files._FORMATS, "mp3", absent)
    status, _, errors = narrate("-o", "a.mp3")
    assert (status, engine.calls, "cannot write mp3" in errors) == (2, [], True)
