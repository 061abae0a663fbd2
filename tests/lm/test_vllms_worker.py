"""vLLM's own worker, from text to audio.

The CPU build has vLLM's older model runner, and so `HostSampler`. Only on a GPU do these tests
reach Model Runner V2 and `DeviceSampler`, which tests/gpu/test_lm.py drives on a pretend device.
"""

import pytest
import torch

from cosyvoice_vllm import Synthesizer
from tests.paths import DEMO
from tests.speech_checks import SENTENCE, assert_make_the_same_speech

pytestmark = [pytest.mark.gpu] if torch.cuda.is_available() else []


@pytest.fixture(scope="module")
def on_vllms_worker():
    settings = {"backend": "vllm", "lm_worker": "vllm", "dtype": "float32", "memory_gib": 6}
    with Synthesizer(DEMO, **settings) as engine:
        yield engine


@pytest.mark.parametrize("interleaving", ["sentence", "interleave"])
def test_it_makes_the_same_speech_as_pytorch(on_vllms_worker, synthesizer, interleaving):
    options = {"streaming": False, "interleaving": interleaving}
    assert_make_the_same_speech(on_vllms_worker, synthesizer, **options)


def test_its_word_times_are_marked_as_estimates(on_vllms_worker):
    speech = on_vllms_worker.synthesize(SENTENCE, seed=1, word_times=True)
    assert [word.text for word in speech.words] == SENTENCE.split()
    assert all(word.is_estimate for word in speech.words)
    assert speech.words[-1].sample_end <= speech.finished.num_samples
