"""The commands, with a stand-in engine that misreads on request and a stand-in recogniser."""

from dataclasses import replace

import numpy as np
import pytest

from cosyvoice_vllm.audio import to_pcm
from cosyvoice_vllm.core.encoding import Encoding
from tests.batch.stand_in import command, engine  # noqa: F401
from tests.proofreading.stand_in import ToneRecogniser, tones


@pytest.fixture
def recogniser(monkeypatch):
    stand_in = ToneRecogniser()
    monkeypatch.setattr("cosyvoice_vllm.batch.proofs.Recogniser", stand_in)
    return stand_in


@pytest.fixture
def misreadings(engine, recogniser):  # noqa: F811
    """For a segment's text, what its next takes say instead. Later ones are right."""
    planned = {}

    def speak(text, speech):
        samples = np.zeros(speech.finished.num_samples, np.float32)
        for segment in speech.segments:
            wrong = planned.get(segment.text.strip())
            said = tones(wrong.pop(0) if wrong else segment.text)
            samples[segment.sample_start :][: len(said)] = said
        return replace(speech, data=to_pcm(samples, Encoding.PCM_S16))

    engine.spoil = speak
    return planned
