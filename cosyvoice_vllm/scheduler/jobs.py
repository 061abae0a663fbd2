"""The scheduler's records: listeners, their segments as jobs, and the work in a batch."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.playback import Playback
from cosyvoice_vllm.scheduler.pages import SharedPrompt


@dataclass(frozen=True)
class Grid:
    """How speech tokens divide into the flow's blocks, counted from the start of the prompt."""

    block_tokens: int
    lookahead_tokens: int
    token_seconds: float

    @property
    def block_seconds(self) -> float:
        """The length of one block's audio."""
        return self.block_tokens * self.token_seconds

    def num_final(self, num_tokens: int) -> int:
        """How many blocks can no longer change, since their look-ahead is known too."""
        return max(0, (num_tokens - self.lookahead_tokens) // self.block_tokens)

    def num_covering(self, num_tokens: int) -> int:
        """How many blocks it takes to hold all the tokens."""
        return math.ceil(num_tokens / self.block_tokens)


@dataclass(eq=False)
class Listener(Playback):
    """An utterance's caller, and how far it has played the audio so far."""

    is_live: bool
    opened_at: float
    caller: Caller = DEFAULT_CALLER
    first_audio: float | None = None  # seconds after it was opened
    seconds: float = 0.0  # of audio so far
    num_underruns: int = 0

    @property
    def deadline(self) -> float:
        """When it needs more audio. Before the first chunk, that is at once."""
        return self.opened_at if self.runs_dry_at is None else self.runs_dry_at

    def record_audio(self, now: float, seconds: float) -> None:
        """Count a chunk that is sent `now`."""
        if self.first_audio is None:
            self.first_audio = now - self.opened_at
        self.seconds += seconds
        self.play(now, seconds)


@dataclass
class Pace:
    """The mean interval between the items of a growing count, such as tokens."""

    interval: float = 0.0  # zero until it is known
    start: tuple[float, float] | None = None  # the time and the count from which it is measured

    def record(self, now: float, count: float) -> None:
        """Note that the count stands at `count`."""
        since, first = self.start = self.start or (now, count)
        if count > first:
            self.interval = (now - since) / (count - first)


@dataclass(eq=False)
class Job:
    """One segment as the scheduler sees it: counts and times, with no tokens and no audio."""

    listener: Listener
    voice_key: str
    num_prompt_tokens: int
    is_streaming: bool = True
    speed: float = 1.0
    held_back: float = 0.0  # seconds of its first run that are look-ahead, or trimmed silence

    num_tokens: int = 0
    last_token_at: float = 0.0
    token_pace: Pace = field(default_factory=Pace)  # the LM's, since it last waited for text
    text_pace: Pace = field(default_factory=Pace)  # in speech tokens that the text allows
    is_complete: bool = False  # it has all its tokens
    is_waiting_for_text: bool = False
    has_text_since: float = 0.0
    ready_at: float | None = None  # when it had the tokens for its first run

    num_done_blocks: int = 0
    shared: SharedPrompt | None = None
    own_pages: list[int] = field(default_factory=list)

    def record_text(self, now: float, num_allowed: float | None) -> None:
        """Note that the text so far is good for so many speech tokens. None: it is complete."""
        if num_allowed is None:
            self.text_pace = Pace()
        else:
            self.text_pace.record(now, num_allowed)

    def set_waiting_for_text(self, now: float, is_waiting: bool) -> None:
        """Note that the LM has run out of text for it, or that more has come."""
        self.is_waiting_for_text = is_waiting
        self.token_pace.start = None
        self.has_text_since = now

    @property
    def num_pages(self) -> int:
        """How many of its blocks are in the flow cache."""
        return len(self.own_pages) + (len(self.shared.pages) if self.shared else 0)

    @property
    def pages(self) -> list[int]:
        """The pages that hold those blocks, in order."""
        return [*(self.shared.pages if self.shared else ()), *self.own_pages]

    @cached_property
    def runs_early(self) -> bool:
        """Whether any of it is computed before its last token is known."""
        return self.is_streaming and self.listener.is_live

    @property
    def is_starting(self) -> bool:
        """Whether someone waits for its first chunk."""
        return self.runs_early and self.listener.runs_dry_at is None

    @property
    def urgency(self) -> tuple[bool, float]:
        """A sort key: live work before batch work, and then the earliest deadline first."""
        return not self.listener.is_live, self.listener.deadline

    def ready_end(self, grid: Grid) -> int:
        """The number of blocks that its tokens so far allow, the prompt's included."""
        num_tokens = self.num_prompt_tokens + self.num_tokens
        return grid.num_covering(num_tokens) if self.is_complete else grid.num_final(num_tokens)

    def num_ready(self, grid: Grid) -> int:
        """How many blocks a run would compute now: those that are ready and have no page."""
        return self.ready_end(grid) - self.num_pages


@dataclass(frozen=True)
class Work:
    """One job's run in the next batch: its blocks after `past_pages`, up to `end_block`."""

    job: Job
    past_pages: list[int]
    new_pages: list[int]
    end_block: int
    is_last: bool = False
    prompt: SharedPrompt | None = None  # set if these are the blocks that its voice shares

    @property
    def num_blocks(self) -> int:
        """How many blocks the run computes."""
        return self.end_block - len(self.past_pages)
