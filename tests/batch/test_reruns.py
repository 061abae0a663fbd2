"""What a rerun keeps and what the manifest says, on a stand-in engine."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cosyvoice_vllm import OverloadedError, UnavailableError
from cosyvoice_vllm.batch.alignment import offset_map, retimed
from tests.batch.folders import entries, pcm
from tests.batch.stand_in import RATE, speech_of

OUT = Path("out")


@pytest.fixture
def run(command, engine):
    def run(table, *flags):
        Path("a.csv").write_text(table)
        assert command("batch", "a.csv", "--out-dir", OUT, *flags)[0] == 0
        return engine.take_texts()

    return run


def failing(error):
    async def call(*arguments, **options):
        raise error

    return call


def test_a_change_in_the_engine_or_a_setting_remakes_the_row(run, engine):
    table = "id,text,volume,pause\na,One.,,\nb,Two.,,"
    assert run(table) == ["One.", "Two."]
    assert run(table.replace("Two.,,", "Two.,1,3")) == []
    assert run(table.replace("Two.,,", "Two.,0.5,")) == ["Two."]
    assert pcm(OUT / "b.wav") == speech_of("Two.", volume=0.5).data
    engine.weights = "second"
    assert run(table.replace("Two.,,", "Two.,0.5,")) == ["One.", "Two."]


def test_a_format_1_folder_is_kept_and_then_watched(command, engine):
    shutil.copytree(Path(__file__).parent / "format_1", "old")
    arguments = ["old/list.csv", "--out-dir", "old/out", "--output", "both", "--seed", "5"]
    arguments += ["--max-tokens", "13", "--sample-rate", "8000"]

    async def fingerprint(text, **options):
        return engine.weights

    engine.fingerprint = fingerprint
    assert "0 made, 2 kept" in command("batch", *arguments)[1]
    engine.weights = "second"
    command("batch", *arguments)
    assert engine.take_texts() == ["Hello there.", "It is 5."]


def test_without_an_engine_the_request_decides_and_a_warning_says_so(run, engine, caplog):
    run("text\nOne.\nTwo.")
    engine.info = failing(UnavailableError("It is gone."))
    assert run("text\nOne.\nTwo.") == []
    assert "was not looked for: It is gone." in caplog.text


def test_an_outdated_row_is_not_kept_because_the_engine_then_dies(run, command, engine):
    run("text\nOne.")
    engine.weights = "second"
    engine.synthesize = failing(UnavailableError("It is gone."))
    status, output, _ = command("batch", "a.csv", "--out-dir", OUT)
    assert (status, output) == (2, "Rows: 0 made, 0 kept, 0 failed, 1 left; 0 suspect.\n")


def test_a_full_server_is_asked_again(run, engine, monkeypatch):
    monkeypatch.setattr("cosyvoice_vllm.batch.takes._BUSY_SECONDS", 0)

    def spoil(text, speech):
        if len(engine.calls) < 3:
            raise OverloadedError("It is full.")
        return speech

    engine.spoil = spoil
    assert run("text\nOne.") == ["One."] * 3


def test_word_times_come_with_the_same_seed_and_stay(run, engine):
    engine.spoil = lambda _, speech: replace(speech, finished=replace(speech.finished, seed=77))
    run("text\nOne two.")
    assert "words" not in entries(OUT)[0]
    seeds = []
    engine.spoil = lambda _, speech: seeds.append(speech.finished.seed) or speech
    assert run("text\nOne two.", "--word-times") == ["One two."]
    assert (seeds, run("text\nOne two.")) == ([77], [])
    expected = speech_of("One two.", word_times=True).words
    assert entries(OUT)[0]["words"] == [
        vars(word) | {"start": word.sample_start / RATE, "end": word.sample_end / RATE}
        for word in expected
    ]


def test_word_times_follow_a_segment_that_was_spoken_again(run, engine):
    def spoil(text, speech):
        if "|" not in text:
            return speech
        first = replace(speech.segments[0], text="Pay twelve dollars now.")
        tokens = ((1, 2, 3) * 50, speech.tokens[1])
        return replace(speech, tokens=tokens, segments=(first, speech.segments[1]))

    engine.spoil = spoil
    run("text\nPay $12 now.|Thank you.", "--word-times")
    again = speech_of("Pay twelve dollars now.", word_times=True)
    pay, twelve, dollars, now = again.words
    words = entries(OUT)[0]["words"]
    assert [(word["text"], word["sample_start"], word["sample_end"]) for word in words[:3]] == [
        ("Pay", pay.sample_start, pay.sample_end),
        ("$12", twelve.sample_start, dollars.sample_end),
        ("now.", now.sample_start, now.sample_end),
    ]
    lead = speech_of("Thank you.", word_times=True).words[0].sample_start
    assert (words[3]["text"], words[3]["sample_start"]) == ("Thank", len(again.data) // 2 + lead)


def test_written_words_that_share_a_stretch_are_estimates():
    written = speech_of("Add 1 2 now", word_times=True).words
    spoken = speech_of("Add one and two now", word_times=True).words
    words = retimed(written, spoken)
    assert [word.is_estimate for word in words] == [False, True, True, False]
    assert words[1].sample_end == (spoken[1].sample_start + spoken[3].sample_end) // 2


def test_spans_move_with_an_edit():
    moved = offset_map("It is 5. So go.", "It is five.  So *go*.")
    assert [moved(0, 8), moved(9, 15)] == [(0, 11), (13, 21)]
