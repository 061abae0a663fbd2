"""The figures of one scenario, and the table and the plot that show them."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from cosyvoice_vllm.core.errors import EngineError, OverloadedError
from cosyvoice_vllm.core.events import Timings
from cosyvoice_vllm.tools.bench.trial import Trial

MAX_FIRST_AUDIO_MS = 500
_ROW = "{:<30} {:>7} {:>8} {:>7} {:>11} {:>11} {:>11} {:>8} {:>9} {:>7} {:>6} {:>6} {:>6} {:>6}  {}"
HEADER = "\n".join(
    _ROW.format(*titles.split("|"))
    for titles in (
        "||||first audio|audible|first token|audio s||||GPU|host|client|"
        "median ms to first audio: text,",
        "scenario|clients|requests|seconds|p50/p95 ms|p50/p95 ms|p50/p95 ms|per s|underruns|"
        "refused|failed|GiB|GiB|load|first token, tokens, queue, flow, vocoder",
    )
)


class Result:
    """The figures of one scenario. Its attributes are the keys of a result in the JSON file."""

    def __init__(
        self, scenario: str, num_clients: int, trials: Sequence[Trial], start: float, end: float
    ) -> None:
        """Sum the trials up. Throughput counts only the audio that arrived from `start` to `end`.

        Requests that were refused or failed are counted as such, and add to no other figure.
        """
        refusals = [trial.refused_after for trial in trials if trial.refused_after is not None]
        failures = [trial.failure for trial in trials if trial.failure is not None]
        served = [t for t in trials if t.refused_after is None and t.failure is None]
        if failures and not served:
            raise EngineError(f"No request was served. The first of {len(failures)}: {failures[0]}")
        if refusals and not served:
            raise OverloadedError(
                f"The server refused all {len(refusals)} requests: others fill it."
            )
        ends = [trial.finished for trial in served if trial.finished]
        audible = [trial.audible_after for trial in served if trial.audible_after is not None]
        audio = [seconds for t in served for at, seconds in t.arrivals if start <= at <= end]
        self.scenario = scenario
        self.num_clients = num_clients
        self.num_requests = len(served)
        self.seconds = end - start
        self.first_audio_ms = _percentiles([trial.first_audio for trial in served])
        self.first_token_ms = _percentiles([trial.first_token for trial in served])
        self.throughput = sum(audio) / self.seconds  # audio seconds per second
        self.num_underruns = sum(trial.num_underruns for trial in served)
        self.stages_ms = {  # medians, on the way to the first audio
            stage.name: _percentiles([getattr(last.timings, stage.name) for last in ends])["p50"]
            for stage in fields(Timings)
        }
        self.text_tokens = float(np.mean([last.num_text_tokens for last in ends]))
        self.speech_tokens = float(np.mean([last.num_speech_tokens for last in ends]))
        self.num_refused = len(refusals)
        self.refusal_ms = _percentiles(refusals) if refusals else None
        self.gpu_gib: float | None = None
        self.host_gib: float | None = None
        self.num_failed = len(failures)
        self.first_failure = next(iter(failures), None)
        self.audible_ms = _percentiles(audible) if audible else None  # until a sound is heard
        self.client_load: float | None = None  # the share of a core that each client process used

    @property
    def keeps_up(self) -> bool:
        """Whether every listener was served promptly and without a gap."""
        is_smooth = not (self.num_underruns or self.num_refused or self.num_failed)
        return is_smooth and self.first_audio_ms["p95"] < MAX_FIRST_AUDIO_MS

    def __str__(self) -> str:
        """Return its row of the table under `HEADER`."""
        times = self.first_audio_ms, self.audible_ms, self.first_token_ms
        usage = self.gpu_gib, self.host_gib, self.client_load
        return _ROW.format(
            self.scenario,
            self.num_clients,
            self.num_requests,
            f"{self.seconds:.1f}",
            *("-" if ms is None else "{p50:.0f}/{p95:.0f}".format(**ms) for ms in times),
            f"{self.throughput:.2f}",
            self.num_underruns,
            self.num_refused,
            self.num_failed,
            *("-" if value is None else f"{value:.2f}" for value in usage),
            " ".join(f"{ms:.1f}" for ms in self.stages_ms.values()),
        )


def plot(results: Sequence[Result], title: str, path: Path) -> None:
    """Draw each scenario's latency and throughput against its number of clients."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(title)
    latency, throughput = figure.subplots(1, 2, sharex=True)
    for scenario in dict.fromkeys(result.scenario for result in results):
        own = sorted((r for r in results if r.scenario == scenario), key=lambda r: r.num_clients)
        clients = [result.num_clients for result in own]
        latency.plot(clients, [r.first_audio_ms["p95"] for r in own], "o-", label=scenario)
        throughput.plot(clients, [r.throughput for r in own], "o-")
    latency.set(xlabel="clients", ylabel="first audio, p95 (ms)", xscale="log", yscale="log")
    throughput.set(xlabel="clients", ylabel="audio seconds per second", ylim=(0, None))
    latency.legend(fontsize="small")
    figure.savefig(path)


def most_listeners(results: Sequence[Result], seconds: int) -> int:
    """Return the most listeners that a run of full length kept up with. Shorter runs only probe."""
    full = (r for r in results if r.scenario == "listeners" and round(r.seconds) == seconds)
    return max((result.num_clients for result in full if result.keeps_up), default=0)


def _percentiles(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{rank}": 1000 * float(np.percentile(seconds, rank)) for rank in (50, 95)}
