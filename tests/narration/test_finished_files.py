"""Dubbed videos, bit rates, and the tags that say that the speech is synthetic."""

import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pysubs2
import pytest

from cosyvoice_vllm.narration.audio_files import read_tags
from tests.batch.folders import pcm
from tests.batch.stand_in import RATE, speech_of
from tests.narration.files import decoded, sounds

CUES = "1\n00:00:01,000 --> 00:00:02,000\nOne two.\n"
FILM_SECONDS = 3
HUM = 0.4


def write_film(name, has_sound=True, start=0):
    """Its picture has B-frames, and its sound is a hum of 1 kHz that begins 0.5 s late."""
    with av.open(name, "w") as film:
        picture = film.add_stream("libx264", 10, width=32, height=32)
        sound = film.add_stream("aac", 44100, layout="stereo") if has_sound else None
        for index in range(10 * FILM_SECONDS):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 8 * index, np.uint8))
            frame.pts = 10 * start + index
            frame.time_base = Fraction(1, 10)
            film.mux(picture.encode(frame))
        film.mux(picture.encode(None))
        if sound:
            hum = HUM * np.sin(2 * np.pi * 1000 / 44100 * np.arange(110250, dtype=np.float32))
            frame = av.AudioFrame.from_ndarray(np.tile(hum, (2, 1)), "fltp", "stereo")
            frame.sample_rate = 44100
            frame.pts = 44100 * start + 22050
            film.mux([*sound.encode(frame), *sound.encode(None)])


def pictures(name):
    with av.open(name) as film:
        return [(frame.time, frame.to_ndarray().tobytes()) for frame in film.decode(video=0)]


def level(samples, hertz, start, end):
    piece = samples[round(start * RATE) : round(end * RATE)]
    return 2 * abs(np.mean(piece * np.exp(2j * np.pi * hertz / RATE * np.arange(len(piece)))))


def label_of(path):
    path = Path(path)
    if path.suffix == ".wav":
        data = path.read_bytes()
        at = data.rindex(b"AIGC")
        assert struct.unpack_from("<I", data, 4)[0] == len(data) - 8
        assert struct.unpack_from("<I", data, at + 4)[0] == len(data) - at - 8
        return json.loads(data[at + 8 :])
    tags = read_tags(path)
    assert tags["comment"].startswith("Synthetic speech")
    return json.loads(tags.get("aigc") or tags["comment"].partition("AIGC: ")[2])


@pytest.mark.parametrize(
    ("film", "output", "start"),
    [("a.mp4", "b.mp4", 0), ("a.mkv", "b.mov", 0), ("a.ts", "b.mkv", 7)],
)
def test_a_video_keeps_its_picture_under_the_dub(command, film, output, start):
    write_film(film, start=start)
    Path("a.srt").write_text(CUES)
    assert command("narrate", "a.srt", "--video", film, "-o", output)[0] == 0
    times, frames = zip(*pictures(output), strict=True)
    assert list(frames) == [frame for _, frame in pictures(film)]
    assert times == pytest.approx(np.arange(30) / 10, abs=0.03)
    samples = decoded(output) / 2**0.5  # two equal channels were summed
    assert sounds(samples)[0] == pytest.approx([0.5, FILM_SECONDS], abs=0.06)
    assert level(samples, 1000, 2.4, 2.9) == pytest.approx(0.2 * HUM, rel=0.1)
    assert level(samples, 400, 0.6, 0.95) < 0.005 < 0.1 < level(samples, 400, 1.05, 1.45)
    with av.open(output) as video:
        assert json.loads(video.metadata["AIGC"])["Label"] == "1"


def test_a_silent_film_gets_the_whole_dub_even_past_its_end(command):
    write_film("a.mp4", has_sound=False)
    Path("a.srt").write_text(CUES + "\n2\n00:00:04,000 --> 00:00:05,000\nLate.\n")
    assert command("narrate", "a.srt", "--video", "a.mp4", "-o", "b.mp4")[0] == 0
    assert sounds(decoded("b.mp4"))[:, 0] == pytest.approx([1, 4], abs=0.03)
    assert len(pictures("b.mp4")) == 30


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--video", "a.mp4", "-o", "a.mp4"], "uses it for something else"),
        (["--video", "a.mp4", "-o", "b.webm"], "cannot be copied into .webm"),
        (["--video", "a.mp4", "-o", "b.mp3"], "-o must end in one of mp4"),
        (["--video", "a.srt", "-o", "b.mp4"], "has no picture"),
        (["--video", "absent.mp4", "-o", "b.mp4"], "No such file"),
        (["-o", "b.mp3", "--bit-rate", 190], "for MP3 is one of"),
        (["-o", "b.flac", "--bit-rate", 192], "lossless"),
    ],
)
def test_a_mistake_is_refused_before_any_speech(command, engine, flags, cause):
    write_film("a.mp4")
    Path("a.srt").write_text(CUES)
    status, _, errors = command("narrate", "a.srt", *flags)
    assert (status, engine.calls) == (2, [])
    assert cause in errors


@pytest.mark.parametrize(("written", "kbits", "rate"), [("192k", 192, 44100), ("96", 96, RATE)])
def test_an_mp3_has_the_bit_rate_and_needs_no_new_speech(command, written, kbits, rate):
    Path("a.txt").write_text("It rained.")
    command("narrate", "a.txt", "-o", "a.mp3")
    assert "0 made" in command("narrate", "a.txt", "-o", "a.mp3", "--bit-rate", written)[1]
    with av.open("a.mp3") as file:
        stream = file.streams.audio[0]
        assert (stream.bit_rate, stream.rate) == (1000 * kbits, rate)


@pytest.mark.parametrize("ending", ["m4b", "mp3", "opus", "flac", "wav"])
def test_a_book_says_that_it_is_synthetic(command, monkeypatch, ending):
    monkeypatch.setenv("COSYVOICE_CONTENT_PRODUCER", '甲 "Ltd"')
    labels = []
    for text in ("It rained.", "It snowed."):
        Path("a.txt").write_text(text)
        command("narrate", "a.txt", "-o", f"a.{ending}")
        labels.append(label_of(f"a.{ending}"))
    assert (labels[0]["Label"], labels[0]["ContentProducer"]) == ("1", '甲 "Ltd"')
    assert labels[0]["ProduceID"] != labels[1]["ProduceID"]


@pytest.mark.parametrize("ending", ["mp3", "opus", "flac", "wav"])
def test_rows_and_joined_files_say_so_too(command, ending):
    Path("a.txt").write_text("One.")
    command("batch", "a.txt", "--out-dir", "rows", "--encoding", ending)
    command("batch", "a.txt", "--out-dir", "out", "--join", f"all.{ending}")
    for path in (f"rows/000001.{ending}", f"all.{ending}"):
        assert label_of(path)["ContentProducer"] == "cosyvoice-vllm"
    assert pcm("out/000001.wav") == speech_of("One.").data


def test_subtitles_and_names_hold_no_tags_and_no_reasoning(command, engine):
    text = 'So <think>a secret</think> we ran[laughter] far<break time="9ms"/>off.'
    Path("a.txt").write_text(f"Chapter 1 [breath]Rain\n\n{text}\n\nChapter 2\n\nEnd.")
    assert command("narrate", "a.txt", "-o", "out/", "--subtitles", "a.vtt")[0] == 0
    assert read_tags(Path("out/01 Chapter 1 Rain.mp3"))["title"] == "Chapter 1 Rain"
    command("batch", "a.txt", "--out-dir", "rows", "--join", "all.wav", "--srt", "all.vtt")
    for name in ("out/01 Chapter 1 Rain.vtt", "all.vtt"):
        shown = " ".join(" ".join(cue.text for cue in pysubs2.load(name)).split())
        assert shown.startswith("Chapter 1 Rain So we ran far off.")
