"""From a script with several speakers to its audio, on a stand-in engine."""

from pathlib import Path

import pytest

from tests.batch.stand_in import RATE
from tests.narration.files import decoded, docx, ffmpeg_loudness, gaps, pitches, sounds

VOICES = ["--speaker", "ALICE=low", "--speaker", "Bob=high"]
LINES = [
    "ALICE: Welcome back. (laughs)",
    "BOB (to Alice): Thanks (really) a lot.",
    "[Music fades]",
    "ALICE: Note: we left at 9:15.",
]
SCRIPTS = {
    "a.txt": "\n".join(LINES),
    "b.txt": "ALICE\nWelcome back. *laughs*\n\nBOB (to Alice)\nThanks (really) a lot.\n\n"
    "[Music fades]\n\n[Alice] Note: we left at 9:15.",
    "a.md": "**ALICE:** Welcome back. *(laughs)*\n**BOB** (to Alice): Thanks (really) a lot.\n\n"
    "[Music fades]\n\n- **Alice**: Note: we left at 9:15.",
    "a.csv": "Speaker;Text\nALICE;Welcome back. (laughs)\nBOB;(to Alice) Thanks (really) a lot.\n"
    ";[Music fades]\n ａlice. ;Note: we left at 9:15.",
    "a.docx": docx(LINES),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_format_gives_the_same_turns(command, name):
    content = SCRIPTS[name]
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    status, output, _ = command("narrate", name, "--dry-run", "--left-out", "r", *VOICES)
    assert status == 0
    assert [line for line in output.splitlines() if line.startswith(("{", "Speaker"))] == [
        "{low} Welcome back. [laughter].",
        "{high} Thanks (really) a lot.",
        "{low} Note: we left at nine fifteen.",
        "Speaker ALICE: low, 2 turns",
        "Speaker BOB: high, 1 turn",
    ]
    entries = [line.split("\t")[1:] for line in Path("r").read_text().splitlines()]
    directions = [text for rule, text in entries if rule == "stage direction"]
    assert directions == ["(to Alice)", "[Music fades]"]


def test_what_a_table_holds_beside_its_turns_is_recorded(command):
    Path("a.csv").write_text("Episode one\nspeaker,mood,text,\nALICE,sad,Hi.,retake")
    assert command("narrate", "a.csv", "--dry-run", "--left-out", "r")[0] == 0
    assert Path("r").read_text().splitlines() == [
        "line 1\ttext above the header\tEpisode one",
        "line 3\tother column\tsad retake",
    ]


def test_turns_have_their_voices_one_loudness_and_a_pause(command):
    Path("a.txt").write_text(
        "Our show.\n\nALICE: Hi there.\nBOB: Hello you.\n\nStill me.\nALICE: So long."
    )
    assert command("narrate", "a.txt", "-o", "a.wav", "--turn-pause", 0.3, *VOICES)[0] == 0
    samples = decoded("a.wav")
    assert pitches(samples) == [400, 200, 800, 800, 200]
    assert gaps(samples) == pytest.approx([0.9, 0.3, 0.9, 0.3], abs=0.02)
    for start, end in sounds(samples):
        turn = samples[round(start * RATE) : round(end * RATE)]
        assert ffmpeg_loudness(turn) == pytest.approx(-18, abs=0.7)


def test_a_dry_run_finds_the_speakers_of_a_chinese_dialogue(command, caplog):
    Path("a.txt").write_text(
        "小明：（笑）你好。\n小红：（转身）走吧。\n小明：好。\n小红：他说：不行。"
    )
    output = command("narrate", "a.txt", "--dry-run", "--speaker", "小红=high")[1]
    assert "\n[laughter]你好。\n\n{high} 走吧。\n\n好。\n\n{high} 他说：不行。\n" in output.replace(
        "] ", "]"
    )
    assert "Speaker 小明: the narrator, 2 turns" in command("narrate", "a.txt", "--dry-run")[1]
    assert "The narrator reads 小明. Give" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", "%PDF-1.7", "pdftotext"),
        ("a.docx", "Plain text.", "is no DOCX"),
        ("a.csv", "speaker,text\nALICE,Well, no", "line 2: The row has 3 cells"),
        ("a.csv", "who,text\nALICE,Hi.", "no column `speaker`"),
        ("a.txt", "Alise: Hi.\nRob: Hello.", "no turn of ALICE or Bob"),
    ],
)
def test_a_bad_script_is_refused(command, engine, name, content, cause):
    Path(name).write_text(content)
    status, _, errors = command("narrate", name, "-o", "a.wav", *VOICES)
    assert (status, engine.calls, cause in errors) == (2, [], True)


def test_a_word_file_has_chapters_and_its_notes_are_recorded(command):
    heading = '<w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{}</w:t></w:r>'
    edited = (
        '<w:r><w:t>It fell.</w:t><w:footnoteReference w:id="1"/></w:r>'
        "<w:del><w:r><w:delText>It poured.</w:delText></w:r></w:del>"
    )
    body = [heading.format("Rain"), edited, heading.format("Sun"), "It shone."]
    Path("a.docx").write_bytes(docx(body, note="On Monday."))
    output = command("narrate", "a.docx", "--dry-run", "--left-out", "r")[1]
    assert output.startswith(
        "== 1. Rain\n\nRain.\n\nIt fell.\n\n== 2. Sun\n\nSun.\n\nIt shone.\n\nTi"
    )
    assert "tracked deletion\tIt poured." in Path("r").read_text()
    assert "note\tOn Monday." in Path("r").read_text()
