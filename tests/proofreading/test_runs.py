"""--proofread on both commands, and cosyvoice-proofread on what they leave."""

import json
import sys
from pathlib import Path

import pytest
import soundfile

from tests.batch.folders import entries
from tests.proofreading.stand_in import RATE, tones, words_in

FIRST = "We found three small boats."
SECOND = "Nobody knew why they had come."
THIRD = "The children were playing football."
BATCH = ("batch", "list.txt", "--out-dir", "out")
OUT = Path("out")


@pytest.fixture(autouse=True)
def text(command, misreadings):
    Path("list.txt").write_text(f"{FIRST}|{SECOND}\n{THIRD}\n")


def said(name):
    return words_in(soundfile.read(OUT / name, dtype="float32")[0])


def test_a_wrong_segment_is_made_again_alone_and_a_rerun_hears_nothing(
    command, engine, recogniser, misreadings
):
    misreadings[SECOND] = ["Nobody knew."]
    status, output, _ = command(*BATCH, "--proofread")
    assert (status, "0 suspect" in output) == (0, True)
    assert said("000001.wav") == "We found three small boats Nobody knew why they had come"
    assert engine.take_texts() == [SECOND, THIRD, f"{FIRST}|{SECOND}"]
    first, second = entries(OUT)[0]["segments"]
    assert (first["rejected"], second["rejected"]) == ([], [{"seed": 1, "fault": "words"}])
    assert second["seed"] != 1
    assert "Doubtful segments: 0." in (OUT / "proofreading.html").read_text()

    recogniser.calls.clear()
    assert command(*BATCH, "--proofread")[0] == 0
    assert command("proofread", "out")[:2] == (0, "")
    assert (engine.calls, recogniser.calls) == ([], [])
    command(*BATCH, "--proofread", "--asr-model", "another")
    assert (engine.calls, bool(recogniser.calls)) == ([], True)


def test_the_best_take_is_kept_and_a_rerun_tries_no_more(command, engine, misreadings):
    misreadings[THIRD] = ["The children.", "The children were playing.", "The."]
    _, output, errors = command(*BATCH, "--proofread")
    assert said("000002.wav") == "The children were playing"
    assert "1 suspect" in output
    assert "line 2: The speech is suspect (words)." in errors
    assert command("proofread", "out")[:2] == (1, '000002\tmissing "football"\n')
    engine.calls.clear()
    assert "1 suspect" in command(*BATCH, "--proofread")[1]
    assert engine.calls == []
    assert "0 suspect" in command(*BATCH, "--proofread", "--retries", "3")[1]
    assert engine.take_texts() == [THIRD]


def test_a_retake_has_retries_of_its_own(command, misreadings):
    misreadings[THIRD] = ["The children."] * 4
    command(*BATCH, "--proofread")
    assert "0 suspect" in command(*BATCH, "--proofread", "--retake", "000002#1")[1]


@pytest.mark.parametrize(("encoding", "remade"), [("wav", SECOND), ("flac", f"{FIRST}|{SECOND}")])
def test_a_folder_made_without_it_is_mended_later(command, engine, misreadings, encoding, remade):
    misreadings[SECOND] = ["Nobody knew why why they had come."]
    command(*BATCH, "--encoding", encoding)
    engine.calls.clear()
    assert command("proofread", "out")[:2] == (1, '000001\trepeated "why"\n')
    assert engine.calls == []
    assert "1 made, 1 kept" in command(*BATCH, "--encoding", encoding, "--proofread")[1]
    assert engine.take_texts() == [remade]
    assert command("proofread", "out")[:2] == (0, "")


@pytest.mark.parametrize("encoding", ["wav", "flac"])
def test_a_row_that_moves_is_heard_and_not_made_again(command, engine, misreadings, encoding):
    misreadings[SECOND] = ["Nobody knew."]
    Path("list.txt").write_text(f"{FIRST}\n{SECOND}\n")
    command(*BATCH, "--encoding", encoding)
    engine.calls.clear()
    Path("list.txt").write_text(f"{THIRD}\n{FIRST}\n{SECOND}\n")
    assert "2 made, 1 kept" in command(*BATCH, "--encoding", encoding, "--proofread")[1]
    assert engine.take_texts() == [SECOND, THIRD]
    assert all("proof" in entry["segments"][0] for entry in entries(OUT))


def test_the_audio_is_heard_as_it_now_is(command):
    Path("list.txt").write_text("\n".join([FIRST, SECOND, THIRD, "Good night.", "Sleep well."]))
    command(*BATCH, "--proofread")
    samples, _ = soundfile.read(OUT / "000001.wav")
    samples[RATE // 2 :] = 0
    soundfile.write(OUT / "000001.wav", samples, RATE)
    soundfile.write(OUT / "000002.wav", tones("Nobody knew why."), RATE)
    soundfile.write(OUT / "000003.wav", tones(THIRD), RATE)  # only trimmed
    (OUT / "000004.wav").unlink()
    (OUT / "000005.wav").write_text("not audio")
    status, output, _ = command("proofread", "out")
    lines = dict(line.split("\t") for line in output.splitlines())
    assert status == 1
    assert lines.pop("000001") == 'missing "three small boats"'
    assert lines.pop("000002") == 'missing "they had come"'
    assert lines.keys() == {"000004", "000005"}
    assert all("cannot be read" in line for line in lines.values())


def test_a_sentence_that_left_the_book_is_not_reported(command, misreadings):
    misreadings[THIRD] = ["The children."]
    Path("book.md").write_text(f"{FIRST}\n\n{THIRD}\n")
    command("narrate", "book.md", "-o", "book.wav")
    status, output, _ = command("proofread", "book.parts")
    assert (status, output.startswith("the-children-were")) == (1, True)
    assert " in book.wav" in Path("book.proofreading.html").read_text()
    Path("book.md").write_text(f"{FIRST}\n\n{SECOND}\n")
    command("narrate", "book.md", "-o", "book.wav")
    assert command("proofread", "book.wav")[:2] == (0, "")


def test_a_manifest_of_the_first_release_is_heard(command):
    command(*BATCH)
    old = entries(OUT)
    for segment in (segment for entry in old for segment in entry["segments"]):
        del segment["language"]
    (OUT / "manifest.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in old))
    (OUT / ".run.json").unlink()
    soundfile.write(OUT / "000002.wav", tones("The children."), RATE)
    assert command("proofread", "out")[1].startswith("000002\t")
    assert "again, with --proofread --retake=000002<" in (OUT / "proofreading.html").read_text()


def test_what_cannot_work_is_refused_before_any_speech(command, engine, monkeypatch):
    def refusal(*line):
        status, _, errors = command(*line)
        assert (status, engine.calls) == (2, [])
        return errors

    assert "needs audio" in refusal(*BATCH, "--proofread", "--output", "tokens")
    assert "needs --proofread" in refusal(*BATCH, "--asr-model", "m")
    assert "has no manifest.jsonl" in refusal("proofread", ".")
    OUT.mkdir()
    (OUT / "proofreading.html").write_text("My own notes")
    assert "would be overwritten" in refusal(*BATCH, "--proofread")
    (OUT / "manifest.jsonl").touch()
    (OUT / ".run.json").write_text("{")
    assert ".run.json is damaged" in refusal("proofread", "out")
    monkeypatch.setitem(sys.modules, "cosyvoice_vllm.batch.proofs", None)
    assert "with the extra [asr]" in refusal(*BATCH, "--proofread")
