"""Finds signs that a segment does not say its text, without listening to it."""

import re
from collections.abc import Sequence

from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.loops import is_loop

TOKENS_PER_SECOND = 25
_SYLLABLE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")
_LETTERS_PER_SECOND = 13
_SYLLABLES_PER_SECOND = 5
_PACE_FACTOR = 3
_SLACK_SECONDS = 2
_LOOP_WINDOW = 100  # shorter than the engine's, since another take costs little


def fault_of(
    text: str, tokens: Sequence[int], reason: FinishReason, max_tokens: int | None
) -> str | None:
    """Name a segment's fault, if it has one. Reaching the user's own `max_tokens` is none."""
    if reason == FinishReason.LOOP:
        return "loop"
    for end in range(len(tokens), _LOOP_WINDOW - 1, -TOKENS_PER_SECOND):
        if is_loop(tokens[end - _LOOP_WINDOW : end]):
            return "loop"
    if reason == FinishReason.LENGTH:
        return None if len(tokens) == max_tokens else "length"
    seconds = len(tokens) / TOKENS_PER_SECOND
    expected = expected_seconds(text)
    if not expected / _PACE_FACTOR <= seconds <= expected * _PACE_FACTOR + _SLACK_SECONDS:
        return "duration"
    return None


def expected_seconds(text: str) -> float:
    rest, num_syllables = _SYLLABLE.subn("", re.sub(r"\[\w+\]|</?\w+>", "", text))
    num_syllables += sum(map(str.isdigit, rest))
    num_letters = sum(map(str.isalpha, rest))
    return num_syllables / _SYLLABLES_PER_SECOND + num_letters / _LETTERS_PER_SECOND
