"""Chooses each flow batch.

The LM is many times faster than speech, and a segment's last run needs no cache. So a segment gets
its first block at once, then only what keeps its listener from running dry, and all the rest in
one run when its last token is known. That keeps batches large and few, and pages free.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cosyvoice_vllm.scheduler.admission import PAGES_PER_STREAM, Admission, Load
from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.jobs import Grid, Job, Listener, Work
from cosyvoice_vllm.scheduler.pacing import Pacer, Pacing
from cosyvoice_vllm.scheduler.pages import PagePool


@dataclass(frozen=True)
class Plan:
    """The scheduler's answer: the next batch, or when to ask again."""

    work: Sequence[Work] = ()
    wake_at: float = math.inf  # without work: when to ask again, if nothing changes before


@dataclass(frozen=True)
class _Candidates:
    """What could go into the next batch, most urgent first."""

    prompts: list[Work]  # voices that are yet to be computed
    running_dry: list[Job]
    first: list[Job]  # whose first chunk may leave now
    complete: list[Job]  # the others that have all their tokens
    due_at: float  # when the next job must run that need not yet
    is_first_coming: bool  # the LM is making a first chunk's tokens
    are_first_queued: bool  # more first chunks are ready than may leave
    is_lm_busy: bool

    @property
    def is_awaited(self) -> bool:
        """Whether first audio hangs on a short batch. Once first chunks queue, it does not."""
        has_first = self.first or self.prompts or self.is_first_coming
        return bool(has_first) and not self.are_first_queued


@dataclass(frozen=True)
class _Room:
    """How many blocks the next batch may hold."""

    safe: int  # more would make a stream run dry
    live: int  # up to which live work that is not urgent may fill it
    batch: int  # the same for work at batch priority


class Scheduler:
    """Decides which segments start, and which of their blocks each flow batch computes.

    One batch runs at a time. Pages change hands only in `plan`, so never under a batch.
    """

    def __init__(
        self,
        grid: Grid,
        num_pages: int,
        max_blocks: int,
        admission: Admission,
        clock: Callable[[], float],
        pacing: Pacing | None = None,
    ) -> None:
        self.grid = grid
        self.pool = PagePool(num_pages)
        self.costs = Costs()
        self.pacing = pacing or Pacing()
        self._pacer = Pacer(grid, self.costs, self.pacing)
        self._max_blocks = max_blocks
        self.admission = admission
        self._clock = clock
        self._waiting: dict[Job, None] = {}
        self._running: dict[Job, None] = {}
        self._idle_since = self._rest_until = -math.inf

    @property
    def num_jobs(self) -> int:
        """How many jobs are waiting or running."""
        return len(self._waiting) + len(self._running)

    @property
    def load(self) -> Load:
        """The present state, as admission needs it."""
        num_pages = self.pool.size - self.pool.num_shared_in_use
        speed = self.costs.blocks_per_second or math.inf
        return Load(self._clock(), self._waiting, self._running, num_pages, speed)

    @property
    def is_flow_slow(self) -> bool:
        """Whether the flow has been measured as slower than real time."""
        return self._pacer.is_flow_slow

    @contextmanager
    def reserve_queue_slot(self, listener: Listener) -> Iterator[None]:
        """Count a live stream as waiting before it has a job, or refuse it."""
        self.admission.check(listener, self.load)
        if listener.is_live:
            self.admission.preparing.add(listener)
        try:
            yield
        finally:
            self.admission.preparing.discard(listener)

    def add(self, job: Job) -> None:
        """Queue a job for admission, or raise `OverloadedError`.

        A stream's jobs are added in order, each after the one before has been admitted.
        """
        self.admission.check(job.listener, self.load)
        self._waiting[job] = None

    def record_tokens(self, job: Job, count: int) -> bool:
        """Note that a job now has `count` tokens. Return whether they complete its next run."""
        count_before = job.num_tokens
        blocks_before = job.ready_end(self.grid)
        job.num_tokens = count
        job.last_token_at = self._clock()
        job.token_pace.record(job.last_token_at, count)
        has_new_block = job.runs_early and job.ready_end(self.grid) > blocks_before
        if not (has_new_block and count_before < self._tokens_wanted(job) <= count):
            return False
        job.ready_at = job.ready_at or job.last_token_at
        return True

    def complete(self, job: Job, count: int) -> None:
        """Note that a job has all its tokens, `count` of them."""
        self.admission.record_pace(self._running)
        job.num_tokens = count
        job.is_complete = True
        job.ready_at = job.ready_at or self._clock()

    def leave(self, listener: Listener) -> bool:
        """Forget a stream and its jobs. Returns whether that may let others go on."""
        own = [job for job in (*self._waiting, *self._running) if job.listener is listener]
        for job in own:
            self.remove(job)
        self.admission.leave(listener)
        return bool(own or self._waiting)

    def remove(self, job: Job) -> None:
        """Forget a job, and free its pages."""
        self._waiting.pop(job, None)
        self._running.pop(job, None)
        self._release(job)

    def admit(self) -> list[Job]:
        """Start the waiting jobs for which there is room, and return them."""
        if not self._waiting:
            return []
        admitted = self.admission.admit(self.load)
        for job in admitted:
            self._running[job] = self._waiting.pop(job)
        return admitted

    def tokens_awaited(self, job: Job) -> int:
        """How many more tokens a job needs before its listener can get first audio."""
        return max(0, self._tokens_wanted(job) - job.num_tokens) if job.is_starting else 0

    def token_seconds(self) -> float:
        """How long an LM that shares the flow's device may take for a token."""
        return self._pacer.token_seconds(
            sum(job.runs_early and not job.is_waiting_for_text for job in self._running)
        )

    def may_begin(self, job: Job, seconds: float) -> bool:
        """Whether a first chunk that has become so short still lasts until the next one."""
        pacer = self._pacer
        return seconds >= pacer.least_audio(job) and pacer.starts_at(job) <= self._clock()

    def plan(self) -> Plan:
        """Choose the next batch, and give it its pages."""
        now = self._clock()
        heads = self._heads()
        candidates = self._candidates(now, heads, self._prompt_work(heads))
        if (wake_at := self._next_batch_at(now, candidates)) > now:
            return Plan(wake_at=wake_at)
        return Plan(self._fill(candidates, self._room(now, candidates)))

    def record(self, batch: Sequence[Work], seconds: float) -> None:
        """Note that a batch has run in `seconds`. Its jobs may have been removed meanwhile."""
        self.costs.record(sum(work.num_blocks for work in batch), seconds)
        self.admission.record_pace(self._running)
        self._idle_since = self._clock()
        self._rest_until = self._idle_since + min(self.pacing.rest, 2 * seconds)
        for work in batch:
            if work.prompt is not None:
                work.prompt.is_computed = True
            elif work.is_last:
                self.remove(work.job)
            else:
                work.job.num_done_blocks = work.end_block

    def _heads(self) -> list[Job]:
        """Each stream's oldest job. Audio leaves in order, so only that one can run."""
        return list({job.listener: job for job in reversed(self._running)}.values())[::-1]

    def _candidates(self, now: float, heads: Sequence[Job], prompts: list[Work]) -> _Candidates:
        heard = [job for job in heads if job.runs_early and not job.is_waiting_for_text]
        self._pacer.note_backlog(heard)
        ready = sorted(filter(self._is_ready, heads), key=lambda job: job.urgency)
        due_at = self._pacer.due_times(ready)
        starts_at = {job: self._pacer.starts_at(job) for job in ready if job.is_starting}
        startable = [job for job, at in starts_at.items() if at <= now]
        first = startable[: self._num_starts(now, heard)] if startable else []
        running_dry = [job for job, at in due_at.items() if at <= now + self.pacing.horizon]
        urgent = {*running_dry, *first}
        complete = [job for job in ready if job.is_complete and job not in urgent]
        return _Candidates(
            prompts=prompts,
            running_dry=running_dry,
            first=first,
            complete=sorted(complete, key=lambda job: (not job.listener.is_live, job.is_starting)),
            due_at=min([*due_at.values(), *(t for t in starts_at.values() if t > now), math.inf]),
            is_first_coming=any(job.is_starting and job not in starts_at for job in heard),
            are_first_queued=len(first) < len(startable),
            is_lm_busy=sum(not (job.is_complete or job.is_waiting_for_text) for job in heads) > 2,
        )

    def _next_batch_at(self, now: float, candidates: _Candidates) -> float:
        if candidates.prompts or candidates.first:
            return now
        if not candidates.complete:
            return candidates.due_at
        free_at = self._idle_since + self.pacing.gather if candidates.is_first_coming else now
        if candidates.is_lm_busy and now < self._rest_until:
            num_ready = sum(job.num_ready(self.grid) for job in candidates.complete)
            if num_ready < self._room(now, candidates).live:
                free_at = max(free_at, self._rest_until)
        return min(candidates.due_at, free_at)

    def _prompt_work(self, heads: Sequence[Job]) -> list[Work]:
        """Let jobs share their voices' pages, and list the voices that are yet to be computed."""
        missing: dict[str, Work] = {}
        for job in heads:
            count = self._prompt_blocks(job) if job.is_streaming and not job.num_pages else 0
            if count:
                if count <= self.pool.size and not self.pool.has_prompt(job.voice_key):
                    self._evict_stalled(count)
                job.shared = self.pool.share(job.voice_key, count)
            if (prompt := job.shared) and not prompt.is_computed:
                work = Work(job, [], prompt.pages, len(prompt.pages), prompt=prompt)
                missing.setdefault(prompt.key, work)
        return list(missing.values())

    def _prompt_blocks(self, job: Job) -> int:
        """How many its voice can share. None are worth holding while it only waits for text."""
        is_needed = not job.is_waiting_for_text or self._has_new_block(job)
        return self.grid.num_final(job.num_prompt_tokens) if is_needed else 0

    def _tokens_wanted(self, job: Job) -> int:
        """How many tokens the job must have generated for its next run."""
        needed = self._least_end(job) * self.grid.block_tokens + self.grid.lookahead_tokens
        return needed - job.num_prompt_tokens

    def _least_end(self, job: Job) -> int:
        seconds = job.held_back + self._pacer.least_audio(job)
        tokens = math.ceil(round(seconds * job.speed / self.grid.token_seconds, 6))
        first = self.grid.num_covering(job.num_prompt_tokens + tokens)
        return max(first, job.num_done_blocks + 1)

    def _has_new_block(self, job: Job) -> bool:
        if job.is_complete:
            return True
        end = job.ready_end(self.grid)
        return job.runs_early and end > job.num_done_blocks and end >= self._least_end(job)

    def _is_ready(self, job: Job) -> bool:
        return (job.shared is None or job.shared.is_computed) and self._has_new_block(job)

    def _num_starts(self, now: float, heard: Sequence[Job]) -> int:
        """How many first chunks may leave now. Each one sets a deadline, and will need pages.

        A stream that waits here until its tokens are complete can run whole, without pages.
        """
        playing = [job for job in heard if not job.is_starting]
        evictable = (len(job.own_pages) for job in self._running if job.is_waiting_for_text)
        # About half of those that play will need one more page before they end.
        num_spare = self.pool.num_available + sum(evictable) - len(playing) // 2
        count = min(self._pacer.num_starts(now, playing), num_spare // PAGES_PER_STREAM)
        return max(count, 0 if playing else 1)

    def _room(self, now: float, candidates: _Candidates) -> _Room:
        safe = self._pacer.safe_seconds(now, self._running, set(candidates.running_dry))
        has_listeners = any(job.runs_early for job in self._running)
        live, batch = self._pacer.filled_seconds(has_listeners, candidates.is_awaited)

        def blocks(seconds: float) -> int:
            if seconds == math.inf:
                return self._max_blocks
            return max(1, min(self.costs.blocks_within(seconds), self._max_blocks))

        return _Room(blocks(safe), blocks(min(safe, live)), blocks(min(safe, batch)))

    def _fill(self, candidates: _Candidates, room: _Room) -> list[Work]:
        """Urgent jobs get what they need at least. Complete ones fill the rest if they fit."""
        batch: list[Work] = []
        free = self._max_blocks
        prompts = candidates.prompts
        least = self._least_runs([*candidates.running_dry, *candidates.first], room.safe)
        owed = sum(least.values())
        spare = room.live - owed - sum(work.num_blocks for work in prompts)
        for job, count in least.items():
            owed -= count
            if self._least_blocks(job) <= free:
                most = min(count + max(spare, 0), max(free - owed, count))
                # A part would pin pages, and the whole will fit in a later batch without any.
                if job.is_complete and most < job.num_ready(self.grid) <= room.live:
                    most = count
                batch.append(self._work(job, most, free))
                free -= batch[-1].num_blocks
                spare -= batch[-1].num_blocks - count
        for work in prompts:
            if work.num_blocks <= free:
                batch.append(work)
                free -= work.num_blocks
        for index, job in enumerate(candidates.complete):
            size = job.num_ready(self.grid)
            most = spare if job.listener.is_live else spare - (room.live - room.batch)
            # The most urgent one always goes, or a run of first chunks could starve it for good.
            is_owed = index == 0 and (not batch or (job.listener.is_live and not job.is_streaming))
            if size <= min(most, free) or (is_owed and size <= free):
                batch.append(self._work(job, max(most, 1), free))
                free -= batch[-1].num_blocks
                spare -= batch[-1].num_blocks
        return batch

    def _least_runs(self, urgent: Sequence[Job], room: int) -> dict[Job, int]:
        """The blocks that the most urgent jobs need. One more job would make one of them late."""
        least: dict[Job, int] = {}
        for job in urgent:
            count = self._least_blocks(job)
            if least and count > room:
                break
            least[job] = count
            room -= count
        return least

    def _least_blocks(self, job: Job) -> int:
        return min(self._least_end(job) - job.num_pages, job.num_ready(self.grid))

    def _work(self, job: Job, most: int, free: int) -> Work:
        """A run of about `most` blocks, and never more than `free`."""
        past = job.pages
        least = self._least_blocks(job)
        size = job.num_ready(self.grid)
        if job.is_complete and size <= free:
            # Without pages, a listener's next block is worth computing twice, but no more than one.
            has_pages = self.pool.num_available >= least
            can_split = job.is_streaming and (has_pages or (job.runs_early and most == least == 1))
            if size <= max(most, least) or not can_split:
                return Work(job, past, [], len(past) + size, is_last=True)
        fair_share = (self.pool.size - self.pool.num_shared_in_use) // len(self._running)
        if not job.is_complete:
            most = min(most, fair_share - len(job.own_pages))
        size = max(least, min(size, most, free, self.pool.num_available))
        self._evict_stalled(size)
        # A block that gets no page is computed again by the next run, with the same result.
        new_pages = self.pool.take(size)
        job.own_pages += new_pages
        return Work(job, past, new_pages, len(past) + size)

    def _evict_stalled(self, num_wanted: int) -> None:
        """Take the pages of segments that have nothing to do until more text comes."""
        if self.pool.num_available >= num_wanted:
            return
        for job in self._running:
            if job.is_waiting_for_text and job.pages and not self._has_new_block(job):
                if job.shared is None or job.shared.is_computed:
                    self._release(job)
                if self.pool.num_available >= num_wanted:
                    return

    def _release(self, job: Job) -> None:
        self.pool.give_back(job.own_pages)
        if job.shared is not None:
            self.pool.unshare(job.shared)
        job.own_pages = []
        job.shared = None
