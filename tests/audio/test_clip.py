import random
import tracemalloc

import numpy as np
import pytest

from cosyvoice_vllm.audio import read_clip, resample
from cosyvoice_vllm.core.errors import InvalidRequestError
from tests.audio.recordings import DELAYED_FORMATS, FORMATS, damage, prompt, record, tone, wav
from tests.paths import DEMO

SPEECH = prompt()[:36000]
ALL_FORMATS = FORMATS | DELAYED_FORMATS


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_read_at_its_own_rate(kind):
    clip = read_clip(record(SPEECH, *FORMATS[kind]))
    assert clip.sample_rate == FORMATS[kind][2]
    assert clip.samples.dtype == np.float32
    assert clip.seconds == pytest.approx(1.5, abs=0.03)
    assert clip.warnings == ()
    heard = resample(clip.samples, clip.sample_rate, 24000)
    assert np.corrcoef(heard[:35000], SPEECH[:35000])[0, 1] > 0.98


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("kind", DELAYED_FORMATS)
def test_raw_aac_and_wma(kind, live):
    clip = read_clip(record(SPEECH, *DELAYED_FORMATS[kind], live=live))
    assert clip.seconds == pytest.approx(1.5, abs=0.06)
    assert clip.warnings == ()
    heard, said = resample(clip.samples, clip.sample_rate, 24000), SPEECH[12000:24000]
    start = np.correlate(heard[9000:27000], said).argmax() + 9000
    assert np.corrcoef(heard[start : start + 12000], said)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("header", "mode", "size", "rate"),
    [(b"#!AMR\n", 0x3C, 31, 8000), (b"#!AMR-WB\n", 0x14, 32, 16000)],
)
def test_amr(header, mode, size, rate):
    """PyAV has no encoder for it, but any bits make a valid frame of 20 ms."""
    generator = random.Random(0)
    frames = [bytes([mode]) + generator.randbytes(size) for _ in range(50)]
    clip = read_clip(header + b"".join(frames))
    assert (clip.sample_rate, clip.seconds) == (rate, 1)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *[("OGG", "VORBIS"), ("WAV", "PCM_U8"), ("WAV", "IMA_ADPCM"), ("RF64", "DOUBLE")],
        *[("AIFF", "FLOAT"), ("AIFF", "ULAW"), ("CAF", "ALAC_16"), ("CAF", "FLOAT")],
    ],
)
def test_less_common_codecs(format, subtype):
    clip = read_clip(wav(SPEECH, 24000, subtype, format))
    assert np.corrcoef(clip.samples[:35000], SPEECH[:35000])[0, 1] > 0.98


@pytest.mark.parametrize("channels", [2, 3, 8, 12])
def test_channels_are_averaged(channels):
    tracks = np.zeros((len(SPEECH), channels), np.float32)
    tracks[:, -1] = SPEECH
    clip = read_clip(wav(tracks, subtype="FLOAT"))
    np.testing.assert_allclose(clip.samples, SPEECH / channels, atol=1e-7)


@pytest.mark.parametrize("hiss", [0, 0.003])
@pytest.mark.parametrize("gains", [(1, -1), (-0.6, 1), (1, -0.9)])
def test_of_two_channels_that_cancel_the_louder_is_used(gains, hiss):
    tracks = np.outer(SPEECH, gains) + np.random.default_rng(0).normal(0, hiss, (len(SPEECH), 2))
    clip = read_clip(wav(tracks, subtype="FLOAT"))
    np.testing.assert_allclose(clip.samples, tracks[:, tracks.var(axis=0).argmax()], atol=1e-6)
    assert "cancel" in clip.warnings[0]


def test_two_channels_that_only_differ_are_averaged():
    tracks = np.stack([SPEECH, prompt("awb")[: len(SPEECH)]], axis=1)
    clip = read_clip(wav(tracks, subtype="FLOAT"))
    np.testing.assert_allclose(clip.samples, tracks.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("kind", sorted(FORMATS.keys() - {"aiff"}))  # AIFF must state its length
def test_a_recorders_file_without_lengths_is_whole(kind):
    options = {"movflags": "empty_moov", "frag_duration": "500000"} if kind == "m4a" else {}
    data = record(SPEECH, *FORMATS[kind], live=True, options=options)
    assert read_clip(data).seconds == pytest.approx(1.5, abs=0.06)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000])
def test_other_ways_to_leave_a_wav_length_open(length):
    data = bytearray(wav(SPEECH))
    data[4:8] = data[40:44] = length.to_bytes(4, "little")
    assert len(read_clip(bytes(data)).samples) == len(SPEECH)


@pytest.mark.parametrize("kind", [*FORMATS, "wma"])
@pytest.mark.parametrize("kept", [0.6, 0.95])
def test_a_truncated_file_is_refused(kind, kept):
    data = record(SPEECH, *ALL_FORMATS[kind])
    with pytest.raises(InvalidRequestError, match="truncated"):
        read_clip(data[: int(kept * len(data))])


@pytest.mark.parametrize("kind", ALL_FORMATS)
@pytest.mark.parametrize("tail", [b"TAG" + b"x" * 125, bytes(2000)], ids=["tag", "padding"])
def test_bytes_after_the_audio_do_no_harm(kind, tail):
    data = record(SPEECH, *ALL_FORMATS[kind])
    assert read_clip(data + tail).seconds == pytest.approx(read_clip(data).seconds, abs=0.03)


def test_joined_mp3_files_are_read_with_a_warning():
    clip = read_clip(record(SPEECH, *FORMATS["mp3"]) * 2)
    assert clip.seconds == pytest.approx(3, abs=0.1)
    assert "skipped" in clip.warnings[0]


def test_flac_cut_between_frames_is_refused():
    data = wav(SPEECH, format="FLAC")
    with pytest.raises(InvalidRequestError, match="ends before"):
        read_clip(data[: data.rindex(b"\xff\xf8")])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"Hello, this is text. " * 100, "not a readable WAV, FLAC, MP3, .* or WMA"),
        (wav(SPEECH, format="VOC"), "not a readable"),
        (wav(SPEECH[:0]), "no audio"),
        (wav(np.zeros(120000)), "silent.*-55 dBFS"),
        (wav(np.full(24000, 0.3)), "silent"),
        (wav(np.random.default_rng(0).normal(0, 3e-4, 24000)), "silent"),
        (wav(tone(0.3)), "0.30 s.*0.5 s"),
        (wav(tone(30.05)), "limit of 30 s"),
        (wav(tone(1, 2000), 2000), "2000 Hz.*4000"),
        (wav(np.append(SPEECH, np.nan), subtype="FLOAT"), "NaN"),
        (wav(np.append(SPEECH, np.inf), subtype="FLOAT"), "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_clip_is_refused_with_the_reason(data, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        read_clip(data)


@pytest.mark.parametrize("kind", ["wav", "mp3", "m4a"])
def test_a_clip_of_exactly_the_limit_is_accepted(kind):
    data = record(SPEECH, *FORMATS[kind], live=kind == "mp3")
    assert read_clip(data, max_seconds=1.5).seconds == 1.5


def test_decoding_stops_at_the_limit():
    ten_minutes = wav(np.zeros(600 * 24000, np.int16), format="FLAC")
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequestError, match="limit of 2 s"):
            read_clip(ten_minutes, max_seconds=2)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "playlist",
    [
        b"ffconcat version 1.0\nfile private.wav\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nprivate.wav\n#EXT-X-ENDLIST\n",
        b'<asx version="3.0"><entry><ref href="private.wav"/></entry></asx>',
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    (tmp_path / "private.wav").write_bytes(wav(SPEECH))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidRequestError, match="not a readable"):
        read_clip(playlist)


def test_floats_on_an_integer_scale_are_turned_down():
    clip = read_clip(wav(SPEECH * 32768, subtype="FLOAT"))
    np.testing.assert_allclose(clip.samples, SPEECH / np.abs(SPEECH).max(), atol=1e-6)
    assert "turned down" in clip.warnings[0]


@pytest.mark.parametrize("name", ["slt", "rms", "awb"])
def test_only_narrow_band_speech_gets_a_warning(name):
    assert read_clip((DEMO / "prompts" / f"{name}.wav").read_bytes()).warnings == ()
    assert read_clip(record(prompt(name), "wav", "pcm_s16le", 16000, "mono")).warnings == ()
    telephone = read_clip(record(prompt(name), "wav", "pcm_mulaw", 8000, "mono"))
    assert "narrow-band (sampled at 8000 Hz)" in telephone.warnings[0]
    for kind in ("wav", "mp3"):
        upsampled = read_clip(record(telephone.samples, *FORMATS[kind], source_rate=8000))
        assert "narrow-band" in upsampled.warnings[0]


@pytest.mark.parametrize("kind", ALL_FORMATS)
def test_damaged_files_give_audio_or_our_own_error(kind):
    data = record(SPEECH[12000:27000], *ALL_FORMATS[kind])
    generator = random.Random(kind)
    num_refused = 0
    for _ in range(80):
        try:
            clip = read_clip(damage(data, generator))
        except InvalidRequestError:
            num_refused += 1
        else:
            assert 0.5 <= clip.seconds <= 30
            assert np.abs(clip.samples).max() <= 1
    assert num_refused
