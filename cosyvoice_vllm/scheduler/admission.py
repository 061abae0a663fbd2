"""Admission control: which waiting segments may start, and which new streams are refused."""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from cosyvoice_vllm.core.errors import OverloadedError
from cosyvoice_vllm.core.settings import IN_PROCESS, LEAST_QUEUE, QUEUE_PER_STREAM, Limits
from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.jobs import Grid, Job, Listener

# What a streaming segment needs until the LM has finished it: its first block and one more.
PAGES_PER_STREAM = 2
BATCH_SHARE = 0.75  # of the LM's slots, so that live streams always find some
_LEAST_WAVES = 64  # places for batch work, below which waves would save the LM little
_WAVE_MARK = 0.25  # of those places: the next wave starts when no more are taken
_LM_LOAD = 0.75  # of the time that a token lasts, which the LM may take to make it
_FLOW_LOAD = 0.4  # of its measured speed: a stream starts with less than a block in hand
_PACE_TOKENS = 10  # fewer say too little about the pace
_RESUME_SECONDS = 20.0  # a paused stream keeps its place while its audio runs out this soon


@dataclass(frozen=True)
class Load:
    """The scheduler's state at one moment."""

    now: float
    waiting: Collection[Job]
    running: Collection[Job]
    num_pages: int  # that the voices in use leave
    blocks_per_second: float  # the measured speed of flow and vocoder


class Admission:
    """Keeps the number of live streams within what the machine has been measured to sustain.

    It counts streams, not segments, so the next segment of a stream can overlap the last.
    """

    def __init__(
        self,
        grid: Grid,
        lm_requests: int,
        limits: Limits = IN_PROCESS,
        least_queue: int = LEAST_QUEUE,
        lm_costs: Costs | None = None,
    ) -> None:
        self._grid = grid
        self._lm_requests = lm_requests
        self._limits = limits
        self._least_queue = least_queue
        self._started: set[Listener] = set()  # live streams that were admitted and are still open
        self.preparing: set[Listener] = set()  # live streams whose clip is being read
        self._lm_costs = lm_costs or Costs()  # of one step, by the number of segments in it
        self._awaits_wave = False
        self._turns: dict[str, int] = {}  # when each caller last had a job admitted
        self._turn_numbers = itertools.count(1)

    def leave(self, listener: Listener) -> None:
        """Forget a stream that has ended."""
        self._started.discard(listener)

    def record_pace(self, running: Iterable[Job]) -> None:
        """Measure the LM's step time from the jobs that it is making tokens for."""
        generating = [job for job in running if not (job.is_complete or job.is_waiting_for_text)]
        timed = (job.token_pace.interval for job in generating if job.num_tokens >= _PACE_TOKENS)
        if intervals := [interval for interval in timed if interval]:
            self._lm_costs.record(len(generating), median(intervals))

    def capacity(self, load: Load, is_streaming: bool = True) -> int:
        """How many live streams may be spoken at once."""
        bounds = [self._flow_streams(load), self._lm_requests, self._limits.max_streams or math.inf]
        if is_streaming:
            flow = self._flow_streams(load) * _FLOW_LOAD
            bounds += flow, load.num_pages / PAGES_PER_STREAM, self._lm_streams()
        return max(1, int(min(bounds)))

    def check(self, listener: Listener, load: Load) -> None:
        """Refuse a new live stream if there is neither a place for it nor room to wait for one.

        A queue that others have filled still takes a caller's equal share of it.
        """
        if not listener.is_live or listener in self._started:
            return
        capacity = self.capacity(load)
        queue = self._limits.max_queue
        if queue is None:
            queue = max(self._least_queue, QUEUE_PER_STREAM * capacity)
        caller = listener.caller
        own_capacity = min(capacity, caller.max_streams or capacity)
        num_known = len(self._started) + len(self.preparing) + len(load.waiting) + len(load.running)
        if num_known < own_capacity + queue:  # it counts some twice, but costs nothing for each
            return
        placed = self._placed(load)
        waiting = (job.listener for job in load.waiting if job.listener.is_live)
        others = placed.union(waiting, self.preparing) - {listener}
        own = {other for other in others if other.caller.name == caller.name}
        num_callers = len({caller.name, *(other.caller.name for other in others)})
        has_own_share = num_callers > 1 and len(own - placed) < queue / num_callers
        if len(own) >= own_capacity + queue:
            capacity = own_capacity
        elif len(others) < capacity + queue or has_own_share:
            return
        raise OverloadedError(
            f"The server is full: it speaks {capacity} live streams at once, and {queue} more "
            "may wait. Try again shortly, or use the priority batch."
        )

    def admit(self, load: Load) -> list[Job]:
        """Choose the jobs that start now.

        Later segments of started streams go first, then others in fair order until one does not
        fit. An idle engine always takes one. A stream that waits for its text is not busy, since
        it costs no time and can be evicted.
        """
        admitted = [job for job in load.waiting if job.listener in self._started]
        busy = {j.listener: j for j in (*load.running, *admitted) if not j.is_waiting_for_text}
        is_live_busy = any(listener.is_live for listener in busy)
        has_listener = any(job.runs_early for job in busy.values())
        placed = self._placed(load).union(job.listener for job in admitted)
        most_busy = min(self._flow_streams(load), self._lm_requests * BATCH_SHARE)

        # Batch work that trickled in would keep the LM stepping for a few rows, on the flow's time.
        if sum(not listener.is_live for listener in busy) <= most_busy * _WAVE_MARK:
            self._awaits_wave = False

        def fits(job: Job) -> bool:
            if not job.listener.is_live:
                if not busy or job.listener in busy:
                    return True
                is_full = len(busy) + 1 > most_busy
                self._awaits_wave |= is_full and most_busy >= _LEAST_WAVES
                return not (is_full or self._awaits_wave)
            capacity = self.capacity(load, has_listener or job.runs_early)
            return not is_live_busy or len(placed) < capacity

        others = (job for job in load.waiting if job.listener not in self._started)
        for job in self._in_fair_order(others, placed.union(busy)):
            if not fits(job):
                break
            admitted.append(job)
            busy[job.listener] = job
            self._turns[job.listener.caller.name] = next(self._turn_numbers)
            if job.listener.is_live:
                is_live_busy = True
                has_listener = has_listener or job.runs_early
                placed.add(job.listener)
                self._started.add(job.listener)
        return admitted

    def _in_fair_order(self, jobs: Iterable[Job], active: set[Listener]) -> Iterator[Job]:
        """Yield live jobs and then batch jobs, on the assumption that each one is admitted.

        The next is the oldest job of the caller who has the fewest `active` streams, and callers
        with equally many take turns. Jobs beyond their caller's `max_streams` are left out.
        """
        queues: defaultdict[tuple[bool, str], deque[Job]] = defaultdict(deque)
        for job in sorted(jobs, key=lambda job: job.urgency):
            queues[not job.listener.is_live, job.listener.caller.name].append(job)
        counts = Counter((not listener.is_live, listener.caller.name) for listener in active)
        while queues:
            key = min(queues, key=lambda key: (key[0], counts[key], self._turns.get(key[1], 0)))
            job = queues[key].popleft()
            if not queues[key]:
                del queues[key]
            if job.listener in active:
                yield job
            elif counts[key] < (job.listener.caller.max_streams or math.inf):
                counts[key] += 1
                yield job

    def _placed(self, load: Load) -> set[Listener]:
        """The live streams that are being worked on, or soon will be again."""
        busy = (job.listener for job in load.running if not job.is_waiting_for_text)
        due = (s for s in self._started if 0 < s.deadline - load.now <= _RESUME_SECONDS)
        return {listener for listener in (*busy, *due) if listener.is_live}

    def _flow_streams(self, load: Load) -> float:
        return load.blocks_per_second * self._grid.block_seconds

    def _lm_streams(self) -> float:
        """How many live streams the LM can sustain: too few until large steps have been timed."""
        return (self._lm_costs.blocks_per_second or math.inf) * self._grid.token_seconds * _LM_LOAD
