"""Judging audio that came without a seed or a header."""

import io

import av
import numpy as np

from cosyvoice_vllm.audio import read_clip, resample
from tests.paths import DEMO

RATE = 24000
SHORT = "Good morning."
SENTENCE = "She opened the window and listened to the rain."
TWO_SEGMENTS = "She opened the window and listened to the rain for a little while. Thank you."
CLIP_PATH = DEMO / "prompts" / "rms.wav"
TRANSCRIPT = CLIP_PATH.with_suffix(".txt").read_text().strip()


def clip_at(rate):
    clip = read_clip(CLIP_PATH.read_bytes())
    return resample(clip.samples, clip.sample_rate, rate)


def decode_file(data):
    to_floats = av.AudioResampler("flt", "mono", RATE)
    with av.open(io.BytesIO(data)) as file:
        frames = [out for frame in (*file.decode(), None) for out in to_floats.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def assert_sounds_like_speech(samples):
    """Samples that are read in the wrong format are noise: neighbours have nothing in common."""
    assert len(samples) > 0.3 * RATE
    assert 0.02 < np.abs(samples).max() <= 1
    assert np.corrcoef(samples[1:], samples[:-1])[0, 1] > 0.7


def assert_says_the_sentence(samples):
    from tests.listening import error_rate, transcribe

    heard = transcribe(samples, RATE)
    assert error_rate(SENTENCE, heard) < 0.35, heard


def assert_make_the_same_speech(engine, reference, **options):
    ours, expected = (
        each.stream(TWO_SEGMENTS, seed=2, output="both", **options).collect()
        for each in (engine, reference)
    )
    assert ours.tokens == expected.tokens
    assert np.std(ours.samples - expected.samples) < 0.02 * np.std(expected.samples)
