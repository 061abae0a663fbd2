"""Finished speech is found again, and only edited or named sentences are spoken anew."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cosyvoice_vllm import NothingToSpeakError, OverloadedError
from cosyvoice_vllm.api.calls import make_options
from cosyvoice_vllm.batch.manifest import Manifest
from cosyvoice_vllm.batch.sentences import split_sentences
from tests.batch.folders import RELEASE, entries, pcm
from tests.batch.stand_in import speech_of

OUT = Path("out")
BREAK = '<break time="100ms"/>'


@pytest.fixture
def run(command, engine):
    def run(text, *flags, name="a.txt"):
        Path(name).write_text(text)
        status, _, errors = command("batch", name, "--out-dir", OUT, *flags)
        assert status == 0, errors
        return engine.take_texts()

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("0*")}


@pytest.mark.parametrize("flags", [[], ["--seed", 3], ["--encoding", "mp3", "--output", "both"]])
def test_an_inserted_row_moves_those_below_it(run, flags):
    run("One.\nTwo.\nThree.", *flags)
    before = contents(OUT)
    assert run("Zero.\nOne.\nTwo.\nThree.", *flags) == ["Zero."]
    for name, data in before.items():
        assert (OUT / f"{int(name[:6]) + 1:06}{name[6:]}").read_bytes() == data
    assert [entry["text"] for entry in entries(OUT)] == ["Zero.", "One.", "Two.", "Three."]
    assert contents(OUT / ".takes") == {}
    assert run("Zero.\nOne.\nTwo.\nThree.", *flags) == []
    assert run("Three.\nOne.", *flags) == []


def test_going_back_to_a_voice_finds_its_speech_until_it_is_pruned(run):
    run("One.\nTwo.", "--voice", "low")
    approved = contents(OUT)
    assert run("One.\nTwo.", "--voice", "high") == ["One.", "Two."]
    assert run("One.\nTwo.", "--voice", "low") == []
    assert contents(OUT) == approved
    assert run("One.", "--voice", "low", "--prune") == []
    assert (list(contents(OUT)), contents(OUT / ".takes")) == (["000001.wav"], {})
    assert len(entries(OUT)) == 1
    assert run("One.", "--voice", "high") == ["One."]


def test_going_back_to_an_encoding_finds_both(run):
    run("One.")
    run("One.", "--encoding", "flac")
    assert sorted(contents(OUT)) == ["000001.flac", "000001.wav"]
    assert run("One.") == run("One.", "--encoding", "flac") == []


def test_equal_rows_keep_readings_of_their_own(run):
    run("Hi.")
    assert run("Hi.\nHi.") == ["Hi."]
    run("So.\nNo.")
    assert run("Hi.\nHi.\nHi.") == ["Hi."]


def test_an_edited_file_is_neither_lost_nor_pruned(run):
    run("One.\nTwo.")
    for name in contents(OUT):
        (OUT / name).write_bytes(b"trimmed by hand")
    assert run("One.", "--prune") == ["One."]
    assert list(contents(OUT / ".takes").values()) == [b"trimmed by hand"]
    assert (OUT / "000002.wav").exists()


@pytest.mark.parametrize("output", ["audio", "both", "tokens"])
@pytest.mark.parametrize(
    ("edited", "spoken"),
    [
        (["It fell.", "We ran far.", "It ended."], ["We ran far."]),
        (["A start.", "And more.", "It fell.", "It ended."], [f"A start.{BREAK}And more."]),
        (["It ended.", "It fell.", "So.", "We sat."], ["So."]),
    ],
)
def test_an_edit_remakes_only_its_sentences(run, command, output, edited, spoken):
    flags = ["--output", output, *["--word-times"] * (output != "tokens")]
    run(BREAK.join(["It fell.", "We sat.", "It ended."]), *flags)
    assert run(BREAK.join(edited), *flags) == spoken
    command("batch", "a.txt", "--out-dir", "fresh", *flags)
    assert contents(OUT) == contents(Path("fresh"))
    (ours,) = entries(OUT)
    (fresh,) = entries(Path("fresh"))
    for name in ("segments", "words", "sentences", "num_speech_tokens"):
        assert ours.get(name) == fresh.get(name)


def test_a_new_pronunciation_remakes_only_the_sentence_that_uses_it(run, engine):
    text = f"Use SQL.{BREAK}It works."
    run(text)
    plain = engine.fingerprint
    engine.fingerprint = lambda text, **options: plain(text.replace("SQL", "sequel"), **options)
    assert run(text) == ["Use SQL."]
    assert run(text, "--speed", 2) == [text]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("It fell. “Why?” he said. So!", ["It fell.", "“Why?” he said.", "So!"]),
        ("Ask Dr. Who at 5 p.m. Or not.", ["Ask Dr. Who at 5 p.m. Or not."]),
        ("他走了。“好！”天黑了", ["他走了。", "“好！”", "天黑了"]),
        ('<sub alias="no. Go">x</sub> ran. On.', ['<sub alias="no. Go">x</sub> ran.', "On."]),
        ('<voice name="a">It fell. It rose.</voice>', []),
        ("<think>It fell. It rose.</think> Hi.", []),
    ],
)
def test_a_row_is_cut_only_where_that_is_safe(text, sentences):
    assert [text[own.start : own.end] for own in split_sentences(text)] == sentences


@pytest.fixture
def varying(engine):
    """Makes the stand-in's level follow the seed, as a model's reading does."""

    def spoil(text, speech):
        volume = 0.3 + speech.finished.seed % 997 / 2000
        return replace(speech, data=speech_of(text, volume=volume).data)

    engine.spoil = spoil


@pytest.mark.parametrize("where", ["we SAT", "0:02.5", "0:00:02,5", "000001#2"])
def test_a_retake_gives_one_segment_a_new_reading_under_a_seed(run, varying, where):
    text = f"It fell all day.{BREAK}We sat, and sat.{BREAK}It ended.\nGood."
    flags = ["--seed", 1, "--join", "all.wav", "--word-times"]
    readings = []
    for extra, spoken in [([], 2), (["--retake", where], 1), (["--retake", where], 1), ([], 0)]:
        assert len(run(text, *flags, *extra)) == spoken
        audio = pcm(OUT / "000001.wav")
        entry = entries(OUT)[0]
        spans = [(round(s["start"] * 48000), round(s["end"] * 48000)) for s in entry["segments"]]
        readings.append([audio[start:end] for start, end in spans])
    assert [len(set(takes)) for takes in zip(*readings, strict=True)] == [1, 3, 1]
    assert [len(segment["rejected"]) for segment in entry["segments"]] == [0, 2, 0]
    assert len(entry["words"]) == 10
    assert run(text.replace("ended", "stopped"), *flags) == ["It stopped."]
    assert readings[-1][1] in pcm(OUT / "000001.wav")


def test_a_compressed_row_is_retaken_whole(run, varying):
    run("One.", "--seed", 1, "--encoding", "flac")
    before = contents(OUT)
    assert run("One.", "--seed", 1, "--encoding", "flac", "--retake", "000001") == ["One."]
    assert contents(OUT) != before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--retake", "it"], "several times: line 1; line 2"),
        (["--retake", "absent"], "does not hold these words"),
        (["--retake", "000001#2"], "has 1 finished segments"),
        (["--retake", "0:01"], "A time needs --join"),
        (["--retake", "0:01", "--join", "new.wav"], "are not known"),
        (["--retake", "9:00", "--join", "all.wav"], "ends before that"),
    ],
)
def test_a_retake_that_names_no_one_place_is_refused(run, command, engine, flags, cause):
    run("It fell.\nIt rose.", "--join", "all.wav")
    status, _, errors = command("batch", "a.txt", "--out-dir", OUT, *flags)
    assert (status, engine.calls) == (2, [])
    assert cause in errors


def test_a_released_folders_rows_are_kept_and_can_move(run):
    shutil.copytree(RELEASE / "rows", OUT)
    flags = ["--sample-rate", 8000, "--seed", 5]
    assert run("Zero.\nOne.\nTwo.", *flags) == ["Zero."]
    assert (OUT / "000003.wav").read_bytes() == (RELEASE / "rows" / "000002.wav").read_bytes()


def test_a_newer_record_of_outputs_is_refused(run, command):
    run("One.", "--join", "all.wav")
    (record,) = (OUT / ".outputs").iterdir()
    record.write_text(json.dumps({"format": 3}))
    assert "needs a newer" in command("batch", "a.txt", "--out-dir", OUT, "--join", "all.wav")[2]


def test_a_retake_keeps_the_segments_voice_and_the_texts_instruction(command, engine):
    opening = "Speak softly<|endofprompt|>"

    def spoil(text, speech):
        last = speech.segments[-1]
        spoken = replace(last, index=0, text="Hi.", text_start=len(opening), voice="high")
        return replace(speech, segments=(spoken,), tokens=speech.tokens[-1:])

    engine.spoil = spoil
    Path("a.txt").write_text(f'{opening}<voice name="high">Hi.</voice>')
    for flags in ([], ["--retake", "000001"]):
        assert command("batch", "a.txt", "--input-format", "text", "--out-dir", OUT, *flags)[0] == 0
    text, options = engine.calls[-1]
    assert (text, make_options(options).voice) == (f"{opening}Hi.", "high")


def test_a_take_is_found_after_a_run_that_stopped_while_replacing_it(
    run, command, engine, monkeypatch
):
    run("One.")
    approved = contents(OUT)
    add = Manifest.add

    def add_unless_new(manifest, entry):
        if "row" not in entry:
            raise OSError(errno.ENOSPC, "No space left on device")
        add(manifest, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Manifest, "add", add_unless_new)
        assert command("batch", "a.txt", "--out-dir", OUT, "--voice", "low")[0] == 2
    assert contents(OUT) == {}
    engine.calls.clear()
    assert run("One.") == []
    assert contents(OUT) == approved


def test_a_full_server_costs_no_finished_take(run, engine, monkeypatch):
    monkeypatch.setattr("cosyvoice_vllm.batch.takes._BUSY_SECONDS", 0)

    def spoil(text, speech):
        if len(engine.calls) == 1:
            return replace(speech, tokens=((1, 2, 3) * 50, speech.tokens[1]))
        if len(engine.calls) == 2:
            raise OverloadedError("It is full.")
        return speech

    engine.spoil = spoil
    assert run("text\nOne.|Two.", name="a.csv") == ["One.", "One.", "One.|Two."]


def test_a_retake_that_says_nothing_fails_and_leaves_the_row(run, command, engine):
    def spoil(text, speech):
        raise NothingToSpeakError

    run("One.", "--join", "all.wav")
    before = entries(OUT)[0]
    engine.spoil = spoil
    assert (
        command("batch", "a.txt", "--out-dir", OUT, "--join", "all.wav", "--retake", "one")[0] == 1
    )
    assert entries(OUT)[0]["previous"] == before


def test_a_row_that_becomes_a_pause_leaves_no_stale_file(run):
    run("One.\nTwo.", "--join", "all.wav")
    assert run("One.\n* * *\nTwo.", "--join", "all.wav") == ["* * *"]
    assert sorted(contents(OUT)) == ["000001.wav", "000003.wav"]
