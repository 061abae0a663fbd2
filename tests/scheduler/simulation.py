"""A scheduler on a fake clock, with an LM and a flow of fixed speeds."""

import math
import random
from dataclasses import dataclass, field

from cosyvoice_vllm.core.caller import DEFAULT_CALLER
from cosyvoice_vllm.core.settings import IN_PROCESS
from cosyvoice_vllm.scheduler.admission import Admission
from cosyvoice_vllm.scheduler.jobs import Grid, Job, Listener
from cosyvoice_vllm.scheduler.scheduler import Scheduler

GRID = Grid(block_tokens=25, lookahead_tokens=3, token_seconds=0.04)
TICK = 0.005
# Fitted to the stages as they were timed alone on an H100, with the default memory budget.
H100 = {
    "num_pages": 125,
    "token_seconds": 0.0022,
    "row_seconds": 0.00003,
    "batch_seconds": 0.0165,
    "block_seconds": 0.0013,
    "takes_turns": True,
}


@dataclass
class Stream:
    job: Job
    length: int
    admitted_at: float | None = None
    first_audio: float | None = None
    finished_at: float | None = None
    num_made: float = 0.0
    seconds_sent: float = 0.0
    num_underruns: int = 0
    runs: list = field(default_factory=list)


class Simulation:
    """It checks that every page that a run reads holds the block that it should."""

    def __init__(
        self,
        num_pages=200,
        token_seconds=TICK,
        block_seconds=0.001,
        limits=IN_PROCESS,
        row_seconds=0,
        jitter=0,
        seed=0,
        batch_seconds=0.012,
        takes_turns=False,
        pacing=None,
    ):
        """An LM step takes `token_seconds`, and `row_seconds` for each further segment in it.

        A flow batch takes `batch_seconds`, and `block_seconds` for each block, give or take the
        share `jitter`. With `takes_turns`, LM and flow run at half speed while both have work.
        """
        self._jitter, self._random = jitter, random.Random(seed)
        self._row_seconds, self.num_offered = row_seconds, 0
        self._batch_seconds, self._takes_turns = batch_seconds, takes_turns
        self.now = 0.0
        self.scheduler = Scheduler(
            GRID, num_pages, 71, Admission(GRID, 256, limits), lambda: self.now, pacing
        )
        self.streams, self.batches, self.contents = {}, [], {}
        self._token_seconds, self._block_seconds = token_seconds, block_seconds

    def open(
        self,
        length=200,
        voice="a",
        prompt=87,
        live=True,
        streaming=True,
        listener=None,
        caller=DEFAULT_CALLER,
    ):
        job = Job(
            listener or Listener(live, self.now, caller), voice, prompt, streaming, held_back=0.16
        )
        self.num_offered += 1
        self.scheduler.add(job)
        self.streams[job] = Stream(job, length)
        return self.streams[job]

    def run(self, seconds=math.inf):
        end = self.now + seconds
        while self.now < end and (self.scheduler.num_jobs or end < math.inf):
            assert self.now < 3600, "the scheduler is stuck"
            for job in self.scheduler.admit():
                self.streams[job].admitted_at = self.now
            if batch := self.scheduler.plan().work:
                self._run_batch(batch)
            else:
                self._pass(TICK)

    def serve_clients(self, count, seconds):
        """Each sends its next request when the last has arrived. Returns all but their first."""
        current, later = [self.open() for _ in range(count)], []
        end = self.now + seconds
        while self.now < end:
            self.run(TICK)
            for index, stream in enumerate(current):
                if stream.finished_at:
                    current[index] = self.open()
                    later.append(current[index])
        self.run()
        return later

    def _generating(self):
        running = self.scheduler.load.running
        return [job for job in running if not (job.is_waiting_for_text or job.is_complete)]

    def _pass(self, seconds, slowdown=1):
        self.now += seconds
        jobs = self._generating()
        interval = slowdown * (self._token_seconds + self._row_seconds * (len(jobs) - 1))
        for job in jobs:
            stream = self.streams[job]
            pace = max(interval, job.text_pace.interval)
            stream.num_made += seconds / pace
            job.num_tokens = min(int(stream.num_made), stream.length)
            job.token_pace.interval = interval
            job.last_token_at = self.now - (stream.num_made - job.num_tokens) * pace
            job.is_complete = stream.num_made >= stream.length

    def _run_batch(self, batch):
        self.batches.append(batch)
        assert 0 < sum(work.num_blocks for work in batch) <= 71
        written = [page for work in batch for page in work.new_pages]
        assert len(written) == len(set(written))
        assert not set(written) & {page for work in batch for page in work.past_pages}
        for work in batch:
            self._check_pages(work)
        seconds = self._batch_seconds + self._block_seconds * sum(work.num_blocks for work in batch)
        slowdown = 2 if self._takes_turns and self._generating() else 1
        seconds *= slowdown * self._random.uniform(1 - self._jitter, 1 + self._jitter)
        self._pass(seconds, slowdown)
        self.scheduler.record(batch, seconds)
        for work in batch:
            if work.prompt is None:
                self._deliver(work, self.streams[work.job])

    def _check_pages(self, work):
        job = work.job

        def content(block):
            is_voices = block < GRID.num_final(job.num_prompt_tokens)
            return job.voice_key if is_voices else job, block

        assert work.num_blocks > 0
        assert work.is_last or work.end_block <= GRID.num_final(
            job.num_prompt_tokens + job.num_tokens
        )
        for block, page in enumerate(work.past_pages):
            assert self.contents[page] == content(block)
        for block, page in enumerate(work.new_pages, len(work.past_pages)):
            self.contents[page] = content(block)

    def _deliver(self, work, stream):
        listener = work.job.listener
        tokens = min(work.end_block * 25 - work.job.num_prompt_tokens, stream.length)
        held_back = 0 if work.is_last else 0.4 if stream.runs else 0.16
        seconds = max(0, tokens / 25 - held_back - stream.seconds_sent)
        stream.runs.append(work)
        stream.seconds_sent += seconds
        stream.num_underruns += listener.runs_dry_at is not None and self.now > listener.runs_dry_at
        stream.first_audio = stream.first_audio or self.now - listener.opened_at
        stream.finished_at = self.now if work.is_last else None
        listener.record_audio(self.now, seconds)
        if work.is_last and not any(
            job.listener is listener and not other.finished_at
            for job, other in self.streams.items()
        ):
            self.scheduler.admission.leave(listener)


def warmed_up(limits=IN_PROCESS, **speeds):
    simulation = Simulation(limits=limits, **speeds)
    simulation.open()
    simulation.run()
    return simulation
