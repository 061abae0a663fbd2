import numpy as np
import pytest

from cosyvoice_vllm.audio import read_clip, resample
from cosyvoice_vllm.voices.features import prompt_mel, speaker_features, tokenizer_features
from tests.paths import external
from tests.voices.demo import NAMES, library, prompt_files

pytest.importorskip("av")

GATE = 2e-3


@pytest.mark.parametrize("case", ["zero_shot_prompt", "cross_lingual_prompt"])
def test_features_from_the_file_match_upstream(case):
    golden = np.load(external("reference/golden/frontend.npz"))
    clip = read_clip(external(f"reference/model_files/prompts/{case}.wav").read_bytes())
    samples = clip.samples[slice(*golden[f"{case}.cut"])]
    wav_24k, wav_16k = (resample(samples, clip.sample_rate, rate) for rate in (24000, 16000))
    ours = {
        "wav_24k": wav_24k,
        "wav_16k": wav_16k,
        "mel": prompt_mel(wav_24k),
        "whisper_log_mel": tokenizer_features(wav_16k),
        "fbank": speaker_features(wav_16k),
    }
    for field, array in ours.items():
        expected = golden[f"{case}.{field}"]
        np.testing.assert_allclose(array, expected, 0, GATE, err_msg=field, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_prompt_gives_the_voice_that_the_demo_model_stores(name):
    voices = library()
    clip, transcript = prompt_files(name)  # they were stored with their own margins
    ours, stored = voices._frontend.make_voice(read_clip(clip), transcript), voices.get(name)
    assert ours.tokens.tolist() == stored.tokens.tolist()
    np.testing.assert_allclose(ours.mel, stored.mel, 0, GATE, strict=True)
    np.testing.assert_allclose(ours.embedding, stored.embedding, 0, GATE, strict=True)
