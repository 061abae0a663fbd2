"""The model of a listener that the scheduler, the benchmark and the plug-ins share."""

from dataclasses import dataclass


@dataclass(eq=False, kw_only=True)
class Playback:
    """A player that starts at the first chunk, and plays each chunk as soon as it can."""

    runs_dry_at: float | None = None  # when the audio so far ends; None before any has come

    def play(self, now: float, seconds: float) -> float:
        """Queue a chunk of audio that arrives `now`, and return when it starts to play."""
        starts_at = now if self.runs_dry_at is None else max(now, self.runs_dry_at)
        self.runs_dry_at = starts_at + seconds
        return starts_at
