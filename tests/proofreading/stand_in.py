"""Speech in which each word is a steady level, and a recogniser that reads the levels back."""

import re
from itertools import groupby

import numpy as np

RATE = 24000
WORD_SAMPLES = RATE // 4
_STEP = 1 / 512
_WORDS = [""]


def tones(text):
    pieces = [np.zeros(240)]
    for word in re.findall(r"[\w']+", text):
        if word not in _WORDS:
            _WORDS.append(word)
        pieces += [np.full(WORD_SAMPLES - 240, _WORDS.index(word) * _STEP), np.zeros(240)]
    return np.concatenate(pieces).astype(np.float32)


def words_in(samples):
    levels = np.round(samples[::120] / _STEP).astype(int)
    return " ".join(_WORDS[level] for level, _ in groupby(levels) if level)


class ToneRecogniser:
    """It stands for the class too, so calling it gives itself."""

    def __init__(self):
        self.model = "tones"
        self.calls = []  # the lengths of the recordings in each
        self.languages = []

    def __call__(self, model=None, device="auto"):
        self.model = model or "tones"
        return self

    def transcribe(self, recordings, rate, language):
        if recordings:
            self.calls.append([len(samples) for samples in recordings])
            self.languages.append(language)
        return [words_in(samples) for samples in recordings]
