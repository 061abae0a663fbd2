"""The figures of one scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from cosyvoice_vllm.core.errors import EngineError, OverloadedError
from cosyvoice_vllm.core.events import Timings
from cosyvoice_vllm.tools.bench.trial import Trial

MAX_FIRST_AUDIO_MS = 500


@dataclass
class Result:
    scenario: str
    num_clients: int
    num_requests: int  # that were served
    seconds: float
    first_audio_ms: dict[str, float]
    first_token_ms: dict[str, float]
    throughput: float  # audio seconds per second
    num_underruns: int
    stages_ms: dict[str, float]  # medians, on the way to the first audio
    text_tokens: float  # means for a request
    speech_tokens: float
    num_refused: int = 0
    refusal_ms: dict[str, float] | None = None
    gpu_gib: float | None = None
    host_gib: float | None = None
    num_failed: int = 0
    first_failure: str | None = None
    audible_ms: dict[str, float] | None = None  # until the listener hears a sound
    client_load: float | None = None  # the share of a core that each client process used

    @property
    def keeps_up(self) -> bool:
        is_smooth = not (self.num_underruns or self.num_refused or self.num_failed)
        return is_smooth and self.first_audio_ms["p95"] < MAX_FIRST_AUDIO_MS


def summarise(
    scenario: str, num_clients: int, trials: Sequence[Trial], start: float, end: float
) -> Result:
    """Throughput counts the audio that arrived from `start` to `end`; the rest, all trials.

    Requests that were refused or failed are counted as such, and add to no other figure.
    """
    refusals = [trial.refused_after for trial in trials if trial.refused_after is not None]
    failures = [trial.failure for trial in trials if trial.failure is not None]
    trials = [trial for trial in trials if trial.refused_after is None and trial.failure is None]
    if failures and not trials:
        raise EngineError(f"No request was served. The first of {len(failures)}: {failures[0]}")
    if refusals and not trials:
        raise OverloadedError(f"The server refused all {len(refusals)} requests: others fill it.")
    ends = [trial.finished for trial in trials if trial.finished]
    audible = [trial.audible_after for trial in trials if trial.audible_after is not None]
    arrivals = (arrival for trial in trials for arrival in trial.arrivals)
    return Result(
        scenario=scenario,
        num_clients=num_clients,
        num_requests=len(trials),
        seconds=end - start,
        first_audio_ms=_percentiles([trial.first_audio for trial in trials]),
        first_token_ms=_percentiles([trial.first_token for trial in trials]),
        throughput=sum(seconds for at, seconds in arrivals if start <= at <= end) / (end - start),
        num_underruns=sum(trial.num_underruns for trial in trials),
        stages_ms={
            stage.name: _percentiles([getattr(last.timings, stage.name) for last in ends])["p50"]
            for stage in fields(Timings)
        },
        text_tokens=float(np.mean([last.num_text_tokens for last in ends])),
        speech_tokens=float(np.mean([last.num_speech_tokens for last in ends])),
        num_refused=len(refusals),
        refusal_ms=_percentiles(refusals) if refusals else None,
        num_failed=len(failures),
        first_failure=next(iter(failures), None),
        audible_ms=_percentiles(audible) if audible else None,
    )


def most_listeners(results: Sequence[Result], seconds: int) -> int:
    """Shorter runs are only probes."""
    full = (r for r in results if r.scenario == "listeners" and round(r.seconds) == seconds)
    return max((result.num_clients for result in full if result.keeps_up), default=0)


def _percentiles(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{rank}": 1000 * float(np.percentile(seconds, rank)) for rank in (50, 95)}
