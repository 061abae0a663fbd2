"""Checks speech tokens that a caller gives."""

from collections.abc import Sequence
from numbers import Integral

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS


def checked_segment(tokens: Sequence[int], num_speech: int, least: int = 1) -> list[int]:
    if not least <= len(tokens) <= MAX_SEGMENT_TOKENS:
        raise InvalidRequestError(
            f"A segment must have {least} to {MAX_SEGMENT_TOKENS} tokens, not {len(tokens)}."
        )
    if set(map(type, tokens)) == {int} and min(tokens) >= 0 and max(tokens) < num_speech:
        return list(tokens)  # without a loop in Python, since callers share this thread
    for token in tokens:
        if not isinstance(token, int | Integral) or not 0 <= token < num_speech:
            raise InvalidRequestError(
                f"Speech tokens are from 0 to {num_speech - 1}, but one is {token!r}."
            )
    return [int(token) for token in tokens]
