"""How long batches take on this machine, learnt from the ones that have run."""

_NEW_WEIGHT = 0.2


class Costs:
    """A model of a batch's time by its size, fitted to the batches that have run.

    Estimates are upper bounds: a batch takes no longer than a larger one, or than its parts.
    """

    def __init__(self) -> None:
        self._points: dict[int, tuple[float, float]] = {}  # by magnitude: mean blocks and seconds
        self._estimates: dict[int, float] = {}  # every plan asks for the same few
        self._speed: float | None = None

    def record(self, num_blocks: int, seconds: float) -> None:
        """Add the measured time of one batch."""
        magnitude = num_blocks.bit_length()
        blocks, before = self._points.get(magnitude, (num_blocks, seconds))
        self._points[magnitude] = (
            blocks + _NEW_WEIGHT * (num_blocks - blocks),
            max(1e-6, before + _NEW_WEIGHT * (seconds - before)),
        )
        self._estimates.clear()
        self._speed = max(blocks / seconds for blocks, seconds in self._points.values())

    def seconds(self, num_blocks: int) -> float:
        """The estimated time of a batch. It is zero until something has been measured."""
        if num_blocks not in self._estimates:
            points = self._points.values()
            bounds = [seconds * max(1, num_blocks / blocks) for blocks, seconds in points]
            self._estimates[num_blocks] = min(bounds, default=0)
        return self._estimates[num_blocks]

    def blocks_within(self, limit: float) -> int:
        """The size of the largest batch that should take at most `limit` seconds."""
        fitting = [point for point in self._points.values() if point[1] <= limit]
        return max((round(blocks * limit / seconds) for blocks, seconds in fitting), default=1)

    @property
    def blocks_per_second(self) -> float | None:
        """The best throughput that has been measured, if any."""
        return self._speed
