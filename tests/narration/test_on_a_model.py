"""A book and a dub on the demo model."""

import numpy as np
import pysubs2
import pytest

from tests.batch.stand_in import RATE
from tests.commands import run
from tests.listening import SENTENCES, error_rate, transcribe
from tests.narration.files import decoded, ffmpeg_loudness, sounds


def test_a_book_is_heard_with_its_pauses_loudness_and_subtitles(server, tmp_path):
    texts = [SENTENCES[5], SENTENCES[14], SENTENCES[6]]
    wrapped = texts[0].replace("to the ", "to the\n")
    (tmp_path / "a.txt").write_text(f"{wrapped} {texts[1]}\n\n* * *\n\n{texts[2]}")
    flags = ["--server", server.address, "--seed", 1, "--sentence-pause", 0.7, "--scene-pause", 1.2]
    files = [tmp_path / "a.txt", "-o", tmp_path / "a.m4b", "--subtitles", tmp_path / "a.vtt"]
    run("narrate", *files, *flags, check=True)
    samples = decoded(tmp_path / "a.m4b")
    spans = sounds(samples, least_gap=0.6)
    assert spans[1:, 0] - spans[:-1, 1] == pytest.approx([0.7, 1.2], abs=0.05)
    assert ffmpeg_loudness(samples) == pytest.approx(-18, abs=0.5)
    assert np.abs(samples).max() < 1
    assert error_rate(" ".join(texts), transcribe(samples, RATE)) < 0.2
    cues = pysubs2.load(tmp_path / "a.vtt")
    assert [" ".join(cue.plaintext.split()) for cue in cues] == texts
    assert [cue.start / 1000 for cue in cues] == pytest.approx(spans[:, 0], abs=0.05)
    assert "0 made, 2 kept" in run("narrate", *files, *flags).stdout


def test_a_dub_starts_each_cue_on_time(server, tmp_path):
    (tmp_path / "a.vtt").write_text(
        f"WEBVTT\n\n00:01.000 --> 00:04.000\n{SENTENCES[5]}\n\n"
        f"00:06.500 --> 00:09.000\n<v Tom>{SENTENCES[14]}"
    )
    flags = ["--server", server.address, "--seed", 1, "--speaker", "Tom=rms"]
    run("narrate", tmp_path / "a.vtt", "-o", tmp_path / "a.wav", *flags, check=True)
    starts = sounds(decoded(tmp_path / "a.wav"), least_gap=0.6)[:, 0]
    assert starts == pytest.approx([1, 6.5], abs=0.05)
