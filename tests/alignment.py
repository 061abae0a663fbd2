"""A forced alignment by wav2vec2, against which word times are checked."""

import re
from functools import cache

import numpy as np
import torch

from cosyvoice_vllm.audio import resample

MODEL = "facebook/wav2vec2-base-960h"
FRAME_SECONDS = 0.02


@cache
def _recogniser():
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    return Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL)


def _best_path(scores, labels):
    """The CTC state of each frame. Label i is state 2i + 1, and blanks lie between."""
    states = np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    may_skip = np.r_[False, False, states[2:] != states[:-2]]
    best, steps = np.r_[0.0, np.full(len(states) - 1, -np.inf)], []
    for frame in scores:
        skip = np.where(may_skip, np.r_[-np.inf, -np.inf, best[:-2]], -np.inf)
        choices = np.stack([best, np.r_[-np.inf, best[:-1]], skip])
        best = choices.max(0) + frame[states]
        steps.append(choices.argmax(0))
    path = [len(states) - 2 + best[-2:].argmax()]
    for step in steps[:0:-1]:
        path.append(path[-1] - step[path[-1]])
    return np.array(path[::-1])


def word_spans(speech, words):
    """The start and end, in seconds, of each of the English words that the speech holds."""
    processor, model = _recogniser()
    audio = resample(speech.samples, speech.sample_rate, 16000)
    with torch.inference_mode():
        inputs = processor(audio, sampling_rate=16000, return_tensors="pt").input_values
        scores = model(inputs).logits[0].log_softmax(1).numpy()
    letters = "|".join(re.sub("[^A-Z']", "", word.upper()) for word in words)
    path = _best_path(scores, processor.tokenizer.convert_tokens_to_ids(list(letters)))
    spans = [match.span() for match in re.finditer("[^|]+", letters)]
    return np.searchsorted(path, [(2 * a + 1, 2 * b) for a, b in spans]) * FRAME_SECONDS
