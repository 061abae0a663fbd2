"""A new clip's silences are cut to the length with the shortest wait, and its speech never is."""

import numpy as np
import pytest

from cosyvoice_vllm.audio import Clip, read_clip, resample
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.voices import MelSettings
from cosyvoice_vllm.voices.bundled import BUNDLED_NAMES, bundled_clip
from cosyvoice_vllm.voices.margins import with_margins
from cosyvoice_vllm.voices.store import VoiceStore
from cosyvoice_vllm.voices.voice_file import StoredVoice
from tests.audio.recordings import prompt, tone, wav
from tests.scheduler.simulation import Simulation
from tests.speech_checks import SENTENCE, assert_says_the_sentence
from tests.voices.demo import NAMES, library, prompt_files

RATE = 24000


def wait_of(num_prompt_tokens):
    simulation = Simulation()
    return simulation.scheduler.tokens_awaited(simulation.open(prompt=num_prompt_tokens).job)


def hiss(seconds, dbfs):
    noise = np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), round(seconds * RATE))
    return noise.astype(np.float32)


def place_of(part, whole):
    index = whole.tobytes().find(part.tobytes())
    assert index >= 0
    return index // 4


def between_silences(samples, seconds):
    return np.pad(samples, round(seconds * RATE))


@pytest.mark.parametrize("rate", [8000, 22050, 24000, 44100])
@pytest.mark.parametrize(("lead", "tail"), [(0, 0), (0.3, 0.01), (0.02, 2), (5, 5)])
def test_speech_of_any_length_is_kept_whole_and_waits_for_at_most_16_tokens(rate, lead, tail):
    for seconds in (*np.arange(0.5, 2.6, 0.031), 9.99, 29.5, 30):
        speech = tone(seconds, rate)
        padded = np.pad(speech, (round(lead * rate), round(tail * rate)))
        clip = with_margins(Clip(padded, rate))
        before = place_of(speech, clip.samples) / rate
        assert wait_of(len(clip.samples) * 25 // rate) <= 16
        assert 0.03 <= before < 1
        assert 0.03 <= clip.seconds - before - seconds <= 0.26


@pytest.mark.parametrize("seconds", [0.5, 2.97, 6.31, 30])
def test_the_voice_has_that_length(seconds):
    voice = library().from_clip(wav(tone(seconds, 22050), 22050), "")
    assert wait_of(len(voice.tokens)) <= 16
    assert len(voice.tokens) >= 25 * seconds


def test_the_bundled_voices_and_the_demos_clips_get_the_short_wait():
    clips = [bundled_clip(name)[0] for name in BUNDLED_NAMES]
    clips += [with_margins(Clip(prompt(name), RATE)) for name in NAMES]
    assert [wait_of(round(clip.seconds * 25)) for clip in clips] == [16] * 6


@pytest.mark.parametrize("background", [-120, -70, -48])
def test_soft_sounds_stay_and_a_long_pause_is_shortened(background):
    word = np.concatenate([hiss(0.15, -40), tone(0.7), hiss(0.2, -40)])
    short, long = hiss(0.5, background), hiss(4, background)
    samples = np.concatenate([long, word, short, word, long, word * 0.9, long])
    clip = with_margins(Clip(samples, RATE))
    first = place_of(np.concatenate([word, short, word]), clip.samples)
    pause = place_of(word * 0.9, clip.samples) - first - 2 * len(word) - len(short)
    assert pause / RATE == pytest.approx(0.6, abs=0.02)
    assert clip.seconds < 3 * 1.05 + 0.5 + 0.6 + 1


def room(kind, seconds):
    """The background of a recording made with a phone."""
    noise = hiss(seconds, -50)
    if kind == "rumble":
        spectrum = np.fft.rfft(noise) / np.maximum(np.fft.rfftfreq(len(noise), 1 / RATE), 40)
        rumble = np.fft.irfft(spectrum, len(noise))
        noise = rumble * noise.std() / rumble.std()
    elif kind == "drift":
        noise *= 10 ** (3 * np.sin(np.arange(len(noise)) / RATE) / 20)
    elif kind == "muted start":
        noise[: RATE // 2] = 0
    elif kind == "taps":
        tap = hiss(0.05, -14) * np.exp(-np.arange(1200) / 200)
        noise[2000:3200] += tap
        noise[-4000:-2800] += tap
    return noise.astype(np.float32)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["rumble", "drift", "muted start", "taps"])
def test_a_rooms_noise_counts_as_silence(kind, name):
    samples = between_silences(prompt(name), 5)
    noisy = samples + room(kind, len(samples) / RATE)
    clip = with_margins(Clip(noisy, RATE))
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    before = place_of(noisy[loud[0] : loud[-1]], clip.samples)
    assert before < RATE
    assert len(clip.samples) - before - (loud[-1] - loud[0]) < 0.4 * RATE


def test_a_sentence_that_is_much_softer_than_the_one_before_stays():
    soft = prompt("awb") * 0.1
    samples = between_silences(np.concatenate([prompt("slt"), soft]), 2)
    samples += hiss(len(samples) / RATE, -70)
    start = 2 * RATE + len(prompt("slt"))
    loud = start + np.flatnonzero(np.abs(soft) > 0.004)
    assert place_of(samples[loud[0] : loud[-1]], with_margins(Clip(samples, RATE)).samples) > 0


def test_a_long_prompt_gets_a_warning_that_says_what_to_do(tmp_path):
    voices, words = library(tmp_path), "and so it goes on " * 8

    def length_warnings(info):
        return [warning for warning in info.warnings if "3 to 10 s" in warning]

    assert not length_warnings(voices.from_clip(wav(between_silences(tone(14), 8)), words))
    (warning,) = length_warnings(voices.add("long", wav(tone(20)), words))
    assert "20 s" in warning
    assert length_warnings(library(tmp_path).get("long")) == [warning]


def test_the_limit_counts_the_clip_without_its_silences():
    voices = library()
    assert len(voices.from_clip(wav(between_silences(tone(25), 10)), "").tokens) == 637
    for samples in (tone(30.1), between_silences(tone(1), 30)):
        with pytest.raises(InvalidRequestError, match="limit of 30 s"):
            voices.from_clip(wav(samples), "")


@pytest.mark.parametrize("seconds", [2, 5])
def test_a_clip_with_long_silences_at_its_ends_speaks_the_whole_text(synthesizer, seconds):
    samples = between_silences(prompt("slt"), seconds)
    phone = wav(resample(samples + hiss(len(samples) / RATE, -65), RATE, 44100), 44100)
    voice = {"reference_audio": phone, "reference_text": prompt_files("slt")[1]}
    assert_says_the_sentence(synthesizer.synthesize(SENTENCE, seed=0, **voice).samples)


def test_a_voice_that_was_stored_with_its_silence_keeps_it_also_for_another_model(tmp_path):
    data, transcript = wav(between_silences(prompt("awb"), 1)), prompt_files("awb")[1]
    voices = library(tmp_path)
    voice = voices._frontend.make_voice(read_clip(data), transcript)
    VoiceStore(tmp_path).write(
        [StoredVoice("old", voice, voices._frontend.key, data)], replace=False
    )
    voices.add("new", data, transcript)
    other = library(tmp_path, mel=MelSettings(fmax=12000))
    assert voices.get("old").key == voice.key
    assert other.get("old").tokens.tolist() == voice.tokens.tolist()
    assert other.get("new").tokens.tolist() == voices.get("new").tokens.tolist()
    assert (len(voice.tokens), len(voices.get("new").tokens)) == (132, 87)
