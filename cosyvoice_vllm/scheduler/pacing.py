"""When a stream is due, and how long a batch may take.

A GPU takes little longer for twenty blocks than for one, and a CPU twenty times as long. So the
rules count in measured seconds, and none asks which device it is on.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.jobs import Grid, Job

_OVERRUN = 1.5  # a batch may take so many times its estimate, since it shares the device
_SLOW_OVERRUN = 2.0  # the same where one block outlasts the fixed margins, as on a CPU
# Times as long as one block. On a GPU that is several blocks, without which one stream that is
# late would make all others late, one batch of one block at a time. On a CPU it is one.
_SHORTEST_BATCH = 1.4
_LM_PACE = 0.7  # the share of the flow's time for a token that a slowed LM may take
_MOST_OWED = 8  # blocks of a long segment that count as backlog: the rest is not due soon


@dataclass(frozen=True)
class Pacing:
    """The scheduler's time constants, in seconds.

    A batch cannot be interrupted, so its length is what others may have to wait.
    """

    first_chunk: float = 0.24  # the least audio that is worth a segment's first run
    batch: float = 0.06  # up to which other work fills a batch with a first chunk
    live_batch: float = 0.15  # up to which live work does otherwise, or under a backlog
    margin: float = 0.06  # how early audio should leave, beyond the batches before it
    horizon: float = 0.1  # a stream that is due this soon joins a batch that runs anyway
    soon: float = 0.5  # streams that run dry within this compete with a new one's second chunk
    due_work: float = 0.12  # for those streams, past which first chunks wait
    rest: float = 0.025  # between batches while the LM, which takes turns with them, is busy
    gather: float = 0.0  # that the flow may idle for a first chunk whose tokens are coming
    slowest_token: float = 0.0  # to which an LM that outruns the flow is slowed


# Where the LM and the flow run side by side in one CUDA context, neither needs a turn.
OVERLAPPED = Pacing(rest=0.0, gather=0.025, slowest_token=0.008)


class Pacer:
    """Turns measured batch times into deadlines for jobs, and limits for the next batch."""

    def __init__(self, grid: Grid, costs: Costs, pacing: Pacing) -> None:
        self._grid = grid
        self._costs = costs
        self._pacing = pacing
        self._backlog = 0.0  # seconds

    @property
    def is_flow_slow(self) -> bool:
        """Whether the flow is slower than real time, even in its best batches."""
        return (self._costs.blocks_per_second or math.inf) * self._grid.block_seconds < 1

    def note_backlog(self, jobs: Iterable[Job]) -> None:
        """Estimate the flow's backlog, from the jobs that listeners wait for."""
        owed = sum(
            min(job.num_ready(self._grid), _MOST_OWED) if job.is_complete else 1 for job in jobs
        )
        self._backlog = self._costs.seconds(owed) if owed > 1 else 0.0

    def token_seconds(self, num_streams: int) -> float:
        """How slow the LM may be and still make tokens faster than the flow can take them.

        It takes as much of the GPU for a few rows as for many, so fewer steps leave the flow more.
        """
        per_second = (self._costs.blocks_per_second or math.inf) * self._grid.block_tokens
        return min(_LM_PACE * num_streams / per_second, self._pacing.slowest_token)

    def least_audio(self, job: Job) -> float:
        """The shortest chunk that is worth a run, in seconds.

        A first chunk should outlast the backlog and its own next block, if one more block does it.
        """
        # Not `_block`: longer first chunks would keep it from being measured, and so stay for good.
        turn = _OVERRUN / (self._costs.blocks_per_second or math.inf)
        if not job.is_starting or turn >= self._grid.block_seconds:
            return self._pacing.first_chunk
        return max(self._pacing.first_chunk, turn, min(self._backlog, self._grid.block_seconds))

    def starts_at(self, job: Job) -> float:
        """The earliest time to send a job's first chunk.

        Any sooner, it would end before the text and the LM can give the next block.
        """
        grid = self._grid
        token_seconds = grid.token_seconds / job.speed
        interval = max(job.token_pace.interval, job.text_pace.interval)
        is_slow = interval >= token_seconds or self.is_flow_slow
        if job.is_complete or is_slow:  # then waiting cannot help
            return -math.inf
        num_ready = job.ready_end(grid) * grid.block_tokens - job.num_prompt_tokens
        num_missing = num_ready + grid.block_tokens + grid.lookahead_tokens - job.num_tokens
        next_at = job.last_token_at + num_missing * interval
        # The LM slows down when others join it.
        late_at = max(next_at, job.last_token_at + num_missing * _OVERRUN * job.token_pace.interval)
        lasts = num_ready * token_seconds - job.held_back
        wait = max(self._pacing.batch, 2 * self._block)
        return min(next_at, late_at + wait + self._pacing.margin - lasts)

    def num_starts(self, now: float, playing: Iterable[Job]) -> int:
        """How many more streams could have their second chunk in time."""
        seconds = max(self._pacing.due_work, _SHORTEST_BATCH * self._block)
        num_due = sum(job.listener.deadline < now + self._pacing.soon for job in playing)
        return self._costs.blocks_within(seconds) - num_due

    def due_times(self, jobs: Iterable[Job]) -> dict[Job, float]:
        """When each playing job must run: in time for a batch under way, its own, and a margin."""
        batch = self._pacing.batch
        block = self._block
        lead = max(batch, 4 * block) + max(batch, block) + self._pacing.margin
        return {
            job: job.listener.deadline - lead
            for job in jobs
            if job.runs_early and not job.is_starting
        }

    def safe_seconds(self, now: float, jobs: Iterable[Job], served: Collection[Job]) -> float:
        """The longest that the next batch may take without making any listener run dry."""
        block = self._block
        limit = math.inf
        others = []
        overrun = _SLOW_OVERRUN if block > self._pacing.batch + self._pacing.margin else _OVERRUN
        for job in jobs:
            slack = job.listener.deadline - now
            if job in served:
                if slack > block:  # half of one is taken off, since the count is rounded
                    limit = min(limit, slack / overrun - block / 2)
            elif job.runs_early and slack > 0 and not job.is_waiting_for_text:
                others.append(slack)
        # Each will need a batch after this one, together with all that are due before it.
        for count, slack in enumerate(sorted(others), 1):
            limit = min(limit, slack / overrun - block - self._costs.seconds(count))
        return max(limit, min(_SHORTEST_BATCH * block, self._pacing.live_batch))

    def filled_seconds(self, has_listeners: bool, is_awaited: bool) -> tuple[float, float]:
        """How far live work may fill a batch, and how far work at batch priority may."""
        pacing = self._pacing
        if not has_listeners:
            limit = max(4 * pacing.batch, 8 * self._block)
            return limit, limit
        if is_awaited:
            return min(max(pacing.batch, self._backlog / 2), pacing.live_batch), pacing.batch
        return max(pacing.live_batch, 4 * self._block), max(pacing.batch, 4 * self._block)

    @property
    def _block(self) -> float:
        return self._costs.seconds(1)
