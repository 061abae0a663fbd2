"""Detects a repetition loop: an LM that makes the same few speech tokens again and again."""

from collections.abc import Sequence

WINDOW = 150  # six seconds of speech, after which the engine stops a segment
STEP = 25


def is_loop(window: Sequence[int]) -> bool:
    """Whether a tenth or fewer of the tokens differ, or they repeat exactly three times over.

    The sampler breaks up short exact cycles, so silence and held sounds show as few tokens.
    """
    num_distinct = len(set(window))
    periods = range(num_distinct, len(window) // 3 + 1)
    return num_distinct <= len(window) // 10 or any(window[n:] == window[:-n] for n in periods)


def loop_end(earlier: list[int], new: list[int], min_tokens: int | None) -> int | None:
    """The length of the segment at which the `new` tokens complete a loop, if they do.

    It looks at fixed positions, so the answer does not depend on how tokens are delivered. The
    `min_tokens` that the caller demands are never cut short.
    """
    passed = max(len(earlier), min_tokens or 0)
    first = max(WINDOW, (passed // STEP + 1) * STEP)
    for end in range(first, len(earlier) + len(new) + 1, STEP):
        if is_loop((earlier + new)[end - WINDOW : end]):
            return end
    return None
