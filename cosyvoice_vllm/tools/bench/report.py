"""The table and the plot."""

from collections.abc import Sequence
from pathlib import Path

from cosyvoice_vllm.tools.bench.result import Result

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


def row(result: Result) -> str:
    times = result.first_audio_ms, result.audible_ms, result.first_token_ms
    usage = result.gpu_gib, result.host_gib, result.client_load
    return _ROW.format(
        result.scenario,
        result.num_clients,
        result.num_requests,
        f"{result.seconds:.1f}",
        *("-" if ms is None else "{p50:.0f}/{p95:.0f}".format(**ms) for ms in times),
        f"{result.throughput:.2f}",
        result.num_underruns,
        result.num_refused,
        result.num_failed,
        *("-" if value is None else f"{value:.2f}" for value in usage),
        " ".join(f"{ms:.1f}" for ms in result.stages_ms.values()),
    )


def plot(results: Sequence[Result], title: str, path: Path) -> None:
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
