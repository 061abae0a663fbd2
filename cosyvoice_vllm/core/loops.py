"""Notices when speech tokens go round in circles."""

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


class LoopGuard:
    """Judges one segment's tokens at fixed positions, however they are delivered."""

    def __init__(self, min_tokens: int | None) -> None:
        """The tokens that the caller demands are never cut short."""
        self._next_check = max(WINDOW, ((min_tokens or 0) // STEP + 1) * STEP)
        self.has_looped = False

    def keep(self, earlier: list[int], piece: list[int]) -> list[int]:
        """The piece, or as much of it as makes a loop complete."""
        while self._next_check <= len(earlier) + len(piece):
            if is_loop((earlier + piece)[self._next_check - WINDOW : self._next_check]):
                self.has_looped = True
                return piece[: self._next_check - len(earlier)]
            self._next_check += STEP
        return piece
