"""From a subtitle file to a dub, on a stand-in engine."""

from pathlib import Path

import numpy as np
import pytest

from cosyvoice_vllm import InvalidRequestError
from cosyvoice_vllm.narration.cues import read_subtitles
from tests.batch.stand_in import RATE
from tests.narration.files import decoded, pitches, sounds, srt

SRT = """1
00:00:00,000 --> 00:00:02,000
{\\an8}<i>It is</i>
<font color="red">late</font> & dark.

2
00:00:03,000 --> 00:00:04,000
[door slams] ♪

3
00:00:04,500 --> 00:00:06,000
Anna: Note: room
42
"""
VTT = """WEBVTT - a film

STYLE
::cue { color: red }

opening
00:00.000 --> 00:02.000 line:0 align:start
<c.red>It is</c> <00:00:01.000>late &amp; dark.

NOTE not
spoken

00:03.000 --> 00:04.000

last one
00:00:04.500 --> 00:00:06.000
<v.loud Anna>Note: room 42</v>
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:04.50,0:00:06.00,Default,Anna,0,0,0,,Note: room\h42
Dialogue: 0,0:00:00.00,0:00:02.00,Default,,0,0,0,,{\i1}It is{\i0}\Nla{\k20}te & dark.
Dialogue: 1,0:00:00.00,0:00:02.00,Default,,0,0,0,,{\blur3}It is late & dark.
Comment: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,Not spoken.
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 100 0 100 100{\p0}
"""


def said(tmp_path, kind, text, encoding="utf-8"):
    (tmp_path / "a").write_text(text, encoding, newline="\r\n")
    cues = read_subtitles(tmp_path / "a", kind, None, {"ANNA": "high"}).cues
    return [(cue.start, own.text, own.voice) for cue in cues for own in cue.passages]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("kind", "text"), [("srt", SRT), ("vtt", VTT), ("ass", ASS)])
def test_only_the_words_of_each_format_are_spoken(tmp_path, kind, text, encoding):
    expected = [(0, "It is late & dark.", None), (4.5, "Note: room 42", "high")]
    assert said(tmp_path, kind, text, encoding) == expected


def test_dashes_and_labels_begin_turns(tmp_path):
    text = srt((1, "- Ready?\n- ANNA (softly): Yes."), (2, "MAN 2: (LAUGHS) Go (now).\nMAN 2: Go."))
    expected = [(1, "Ready?", None), (1, "Yes.", "high"), (2, "Go (now).", None), (2, "Go.", None)]
    assert said(tmp_path, "srt", text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (srt((1, "Hi.")) + "2\n00:00:O5,000 --> 00:00:06,000\nHo.", "line 6: These times"),
        ("1\n99:00:00,000 --> 99:00:01,000\nHi.", "The limit is 24 hours"),
        ("1\n100:00:01,000 --> 100:00:02,000\nHi.", "The limit is 24 hours"),
        ("Just prose.", "holds no SRT cue"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        said(tmp_path, "srt", text)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a.m4a", "a.opus"])
def test_each_cue_starts_at_its_time_in_its_speakers_voice(command, name):
    Path("a.srt").write_text(SRT)
    assert command("narrate", "a.srt", "-o", name, "--speaker", "anna=high")[0] == 0
    samples = decoded(name)
    assert sounds(samples)[:, 0] == pytest.approx([0, 4.5], abs=0.05)
    assert pitches(samples) == [400, 800]
    assert len(samples) / RATE == pytest.approx(6, abs=0.06)


def test_long_speech_is_sped_up_to_a_limit_and_then_listed(command):
    Path("a.srt").write_text(srt((1, "One " * 8), (2.6, "Two " * 12), (4, "Three.")))
    status, output, errors = command("narrate", "a.srt", "-o", "a.wav", "--max-speed", 1.5)
    samples = decoded("a.wav")
    assert sounds(samples, least_gap=0.03) == pytest.approx(
        np.array([[1, 2.54], [2.6, 4.6]]), abs=0.04
    )
    assert pitches(samples[: 2 * RATE]) == [400]
    assert (status, errors.count("\n")) == (0, 1)
    assert "a.srt, cue 2 at 00:00:02.600 (Two Two" in errors
    assert float(errors.split("It runs ")[1][:4]) == pytest.approx(0.6, abs=0.04)
    assert "sped up: 2; still too long: 1" in output


def test_cues_at_one_time_are_mixed_without_clipping(command):
    Path("a.srt").write_text(srt(*((1, f"Voice {number}.") for number in range(6))))
    assert command("narrate", "a.srt", "-o", "a.wav", "--loudness", -14)[0] == 0
    assert sounds(decoded("a.wav")) == pytest.approx(np.array([[1, 1.5]]), abs=0.02)
    assert np.abs(decoded("a.wav")).max() < 0.8
