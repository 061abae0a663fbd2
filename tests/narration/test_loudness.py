import numpy as np
import pytest

from cosyvoice_vllm.audio import read_clip, resample
from cosyvoice_vllm.narration.loudness import CEILING, levelled, loudness
from tests.batch.stand_in import RATE
from tests.narration.files import ffmpeg_loudness
from tests.paths import DEMO


@pytest.fixture(scope="module")
def speech():
    clip = read_clip((DEMO / "prompts" / "rms.wav").read_bytes())
    return resample(clip.samples, clip.sample_rate, RATE)


@pytest.mark.parametrize("rate", [16000, 24000, 48000])
def test_the_standards_tone_has_its_loudness(rate):
    tone = np.sin(2 * np.pi * 997 / rate * np.arange(20 * rate)).astype(np.float32)
    assert loudness(tone, rate) == pytest.approx(-3.01, abs=0.1)


@pytest.mark.parametrize("target", [-40, -23, -14])
def test_speech_reaches_its_target_without_clipping(speech, target):
    result = levelled(speech, RATE, target)
    assert ffmpeg_loudness(result) == pytest.approx(target, abs=0.5)
    assert np.abs(result).max() <= CEILING + 1e-6


@pytest.mark.parametrize("length", [0, 5, RATE])
def test_silence_stays_silence(length):
    assert np.array_equal(levelled(np.zeros(length, np.float32), RATE, -18), np.zeros(length))
