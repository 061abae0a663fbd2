"""Shares a CPU's cores between the LM, the flow and the machine's other programs."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import TypeVar

import psutil

from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.core.threads import release_threads, use_threads
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.lm.backend import Backend

_T = TypeVar("_T")
_FIRST_SAMPLE_SECONDS = 0.1
_LEAST_PROGRESS = 0.05  # so that a deadlock is still found on a machine that is always full


@cache
def count_cores() -> int:
    """The physical cores that this process may use, within its affinity and its CPU quota."""
    from loky import cpu_count

    return min(cpu_count(), psutil.cpu_count(logical=False) or sys.maxsize)


def lm_share(hardware: Hardware) -> int:
    """The LM's threads while the flow works too: about a third of the cores.

    vLLM's own worker is slower, and in one context the flow has the same number, so those get half.
    """
    if hardware.is_gpu:
        return 1
    if hardware.has_vllms_worker or hardware.is_in_one_process:
        return max(1, count_cores() // 2)
    return max(1, round(count_cores() / 3))


def take_free_cores(hardware: Hardware) -> None:
    """Give the calling thread the cores that are free now, and at least half, for loading."""
    if _is_ours_to_share(hardware):
        use_threads(FreeCores().at_least(max(1, count_cores() // 2)))


class FreeCores:
    """Measures how many cores other programs leave: those that were idle, or ran our processes."""

    def __init__(self) -> None:
        self._processes = [psutil.Process(), *psutil.Process().children()]
        self._sampled_at = time.monotonic()
        self._seconds = self._free_seconds()
        time.sleep(_FIRST_SAMPLE_SECONDS)
        self.sample()

    def sample(self) -> None:
        """Set `count` to the mean since the last sample."""
        now = time.monotonic()
        seconds = self._free_seconds()
        self.count = (seconds - self._seconds) / (now - self._sampled_at)
        self._sampled_at = now
        self._seconds = seconds

    def at_least(self, share: int) -> int:
        """The threads for a stage that is alone: all the free cores, or else its own share."""
        return max(share, min(round(self.count), count_cores()))

    def _free_seconds(self) -> float:
        cpus = psutil.cpu_times(percpu=True)
        # A container may list only its own CPUs, under other numbers.
        if sys.platform == "linux" and max(os.sched_getaffinity(0)) < len(cpus):
            cpus = [cpus[index] for index in os.sched_getaffinity(0)]
        total = sum(cpu.idle + getattr(cpu, "iowait", 0) for cpu in cpus)
        for process in self._processes:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total


class Cores:
    """Gives the LM and the flow each a share of a CPU, and lends it to the other while it is idle.

    Cores that other programs are using are not lent. A team of threads meets after every
    operation, so it loses far more than one core when one of its threads is preempted.
    """

    def __init__(self, hardware: Hardware, backend: Backend, acoustic: Batcher | None) -> None:
        self._backend = backend
        self._free = None if hardware.is_gpu else FreeCores()
        self._moves_flow = _is_ours_to_share(hardware) and not hardware.is_in_one_process
        self._moves_lm = self._moves_flow and not hardware.has_vllms_worker
        self._lm_share = lm_share(hardware)
        self._is_flow_busy = False
        self._lm_threads = 0
        self._flow_loans: list[float] = []  # its threads over its share, at each solver step
        if self._moves_flow and isinstance(acoustic, AcousticModel):
            acoustic.flow.before_step = self._place_flow
        release_threads()  # those that the loading has used

    def set_flow_busy(self, is_busy: bool) -> None:
        """Have the LM keep to its share, or let it borrow. It is for the event loop."""
        self._is_flow_busy = is_busy
        if self._free and self._moves_lm:
            count = self._lm_share if is_busy else self._free.at_least(self._lm_share)
            if count != self._lm_threads:
                self._lm_threads = count
                self._backend.use_threads(count)

    def run_flow(self, render: Callable[[], _T]) -> tuple[_T, float]:
        """Run a batch on the calling thread. Also return its cores, as a multiple of its share."""
        if not self._moves_flow:
            return render(), 1.0
        self._flow_loans = []
        self._place_flow()
        try:
            return render(), fmean(self._flow_loans)
        finally:
            release_threads()

    def sample(self) -> float:
        """Follow the machine's load. Return how much of one core was ours to have, up to 1."""
        if self._free is None:
            return 1.0
        self._free.sample()
        self.set_flow_busy(self._is_flow_busy)
        return min(max(self._free.count, _LEAST_PROGRESS), 1.0)

    def _place_flow(self) -> None:
        assert self._free is not None
        share = max(1, count_cores() - self._lm_share)
        count = share if self._backend.num_requests else self._free.at_least(share)
        self._flow_loans.append(count / share)
        use_threads(count)


def _is_ours_to_share(hardware: Hardware) -> bool:
    return not hardware.is_gpu and "OMP_NUM_THREADS" not in os.environ
