"""vLLM's own worker, which is the default on a GPU, from text to audio."""

import numpy as np
import pytest

from cosyvoice_vllm import Synthesizer
from tests.paths import DEMO
from tests.speech_checks import SENTENCE, TWO_SEGMENTS


@pytest.fixture(scope="module")
def on_vllms_worker():
    settings = {"backend": "vllm", "lm_worker": "vllm", "dtype": "float32", "memory_gib": 6}
    with Synthesizer(DEMO, **settings) as engine:
        yield engine


@pytest.mark.parametrize("interleaving", ["sentence", "interleave"])
def test_it_makes_the_same_speech_as_pytorch(on_vllms_worker, synthesizer, interleaving):
    ours, expected = (
        engine.synthesize(TWO_SEGMENTS, seed=2, output="both", interleaving=interleaving)
        for engine in (on_vllms_worker, synthesizer)
    )
    assert ours.tokens == expected.tokens
    assert np.std(ours.samples - expected.samples) < 0.02 * np.std(expected.samples)


def test_its_word_times_are_marked_as_estimates(on_vllms_worker):
    speech = on_vllms_worker.synthesize(SENTENCE, seed=1, word_times=True)
    assert [word.text for word in speech.words] == SENTENCE.split()
    assert all(word.is_estimate for word in speech.words)
    assert speech.words[-1].sample_end <= speech.finished.num_samples
