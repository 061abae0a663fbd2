"""--join, --srt and --dry-run, on a stand-in engine."""

import sys
from pathlib import Path

import pytest

from cosyvoice_vllm.batch.subtitle_files import open_subtitles
from tests.batch.folders import entries, pcm
from tests.batch.stand_in import RATE, speech_of


def silence(seconds):
    return bytes(2 * round(seconds * RATE))


def test_rows_set_their_pauses_and_nothing_to_speak_is_one(command, engine):
    Path("a.csv").write_text('text,pause\nOne.,"0,25"\n* * *,\n,2\nTwo.,\nThree.,')
    arguments = ["a.csv", "--out-dir", "out", "--join", "out/all.wav", "--srt", "all.vtt"]
    assert command("batch", *arguments)[0] == 0
    one, two, three = (speech_of(text) for text in ("One.", "Two.", "Three."))
    assert pcm("out/all.wav") == one.data + silence(2.75) + two.data + silence(0.5) + three.data
    start = one.seconds + 2.75
    cue = f"\n2\n00:00:{start:06.3f} --> 00:00:{start + two.seconds:06.3f}\nTwo.\n"
    assert Path("all.vtt").read_text().startswith("WEBVTT\n\n1\n00:00:00.000 --> ")
    assert cue in Path("all.vtt").read_text()
    assert "0 made, 5 kept" in command("batch", *arguments)[1]

    status, _, errors = command("batch", "a.csv", "--out-dir", "out")
    assert (status, errors.count("\n")) == (1, 2)
    assert "line 3: The text holds nothing to speak." in errors


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("a.vtt", "&lt;b&gt; &amp; --&gt; {\\an8} 1 &lt; 2"),
        ("a.srt", "<\u2060b> & --\u2060> {\u2060\\an8} 1 < 2"),
    ],
)
def test_a_cues_text_stays_text(tmp_path, name, written):
    with open_subtitles(tmp_path / name) as subtitles:
        subtitles.add(0, 1, "<b> & --> {\\an8} 1 < 2")
    assert (tmp_path / name).read_text().splitlines()[-2] == written


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_missing_codec_is_reported_before_any_synthesis(command, engine, monkeypatch, flags):
    monkeypatch.setitem(sys.modules, "av", None)
    Path("a.txt").write_text("Hello.")
    status, _, errors = command("batch", "a.txt", "--out-dir", "out", "--join", "a.mp3", *flags)
    assert (status, engine.calls) == (2, [])
    assert "needs PyAV" in errors


def test_a_dry_run_reports_what_the_run_would_reject(command, caplog):
    Path("noise.wav").write_text("no audio")
    with Path("huge.wav").open("wb") as file:
        file.truncate(1 << 30)
    rows = {
        "Hi.,absent.wav,,,": "Cannot read the clip",
        "Hi.,noise.wav,,,": "the clip",
        "Hi.,huge.wav,,,": "over the limit of 64 MiB",
        "Hi.,,klingon,,": "Unknown language",
        "Hi.,,,Said.,": "reference_text needs reference_audio",
        "* * *,,,,": "nothing to speak",
    }
    header = "text,reference_audio,language,reference_text,voice"
    Path("a.csv").write_text("\n".join([header, *rows, "Fine.,,,,low"]))
    status, output, errors = command("batch", "a.csv", "--dry-run")
    assert (status, output) == (1, "000007\tFine.\n")
    for line, cause in zip(errors.splitlines(), rows.values(), strict=True):
        assert cause in line
    assert "Voices are not checked" in caplog.text
    assert command("batch", "a.csv", "--dry-run", "--speed", "9")[0] == 2


def test_a_stated_encoding_reaches_the_list(command):
    Path("a.txt").write_bytes("Un café.".encode("mac-roman"))
    command("batch", "a.txt", "--out-dir", "out", "--input-encoding", "mac-roman")
    assert entries(Path("out"))[0]["text"] == "Un café."
