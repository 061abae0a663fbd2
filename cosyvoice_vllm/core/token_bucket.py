"""A token bucket, the rate limiter that allows bursts."""

import time
from collections.abc import Callable


class TokenBucket:
    """Holds up to `burst` tokens and regains `rate` of them each second. It starts full.

    `take` never refuses, so work whose cost is known only afterwards can be charged, and the
    balance can fall below zero. What a debt means is for the owner to decide. `rate` may be
    changed at any time. It is not thread-safe.
    """

    def __init__(
        self, rate: float, burst: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.rate = rate
        self._burst = burst
        self._clock = clock
        self._tokens = burst
        self._refilled_at = clock()

    @property
    def balance(self) -> float:
        """The tokens that are left now, or a debt as a negative number."""
        return self.take(0)

    def take(self, amount: float = 1) -> float:
        """Spend `amount` tokens, and return the new balance."""
        now = self._clock()
        refilled = self._tokens + (now - self._refilled_at) * self.rate
        self._tokens = min(refilled, self._burst) - amount
        self._refilled_at = now
        return self._tokens
