"""Repetition loops, in made-up tokens."""

import random

import pytest

from cosyvoice_vllm.core.loops import loop_end

SPEECH = random.Random(0).choices(range(6561), k=1000)
SILENCE = random.Random(0).choices(range(8), k=1000)


def kept(tokens, size, min_tokens=None):
    for start in range(0, len(tokens), size):
        if end := loop_end(tokens[:start], tokens[start : start + size], min_tokens):
            return end
    return len(tokens)


@pytest.mark.parametrize("size", [1, 5, 7, 15, 1000])
def test_a_loop_is_cut_at_one_position_however_it_is_delivered(size):
    assert kept(SPEECH[:60] + SILENCE[:900], size) == 225
    assert kept(SPEECH[:100] + SPEECH[500:540] * 20, size) == 250
    assert kept(SILENCE, size, min_tokens=400) == 425


def test_speech_long_pauses_and_demanded_tokens_are_no_loop():
    assert kept(SPEECH, 5) == 1000
    assert kept(SPEECH[:100] + SILENCE[:125] + SPEECH[100:200], 5) == 325
    assert kept(SILENCE[:200], 5, min_tokens=200) == 200
