"""What the scheduler knows about streams and their segments."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from cosyvoice_vllm.scheduler.pages import SharedPrompt


@dataclass(frozen=True)
class Grid:
    """A block is final once its look-ahead is known. Blocks count from the start of the prompt."""

    block_tokens: int
    lookahead_tokens: int
    token_seconds: float

    @property
    def block_seconds(self) -> float:
        return self.block_tokens * self.token_seconds

    def num_final(self, num_tokens: int) -> int:
        return max(0, (num_tokens - self.lookahead_tokens) // self.block_tokens)

    def num_covering(self, num_tokens: int) -> int:
        return math.ceil(num_tokens / self.block_tokens)


@dataclass(eq=False)
class Listener:
    """How far an utterance's caller has played, from the first byte on and without a buffer."""

    is_live: bool
    opened_at: float
    runs_dry_at: float | None = None
    first_audio: float | None = None  # seconds after it was opened
    seconds: float = 0.0  # of audio so far
    num_underruns: int = 0

    @property
    def deadline(self) -> float:
        return self.opened_at if self.runs_dry_at is None else self.runs_dry_at

    def record_audio(self, now: float, seconds: float) -> None:
        if self.first_audio is None:
            self.first_audio = now - self.opened_at
        self.seconds += seconds
        self.runs_dry_at = max(now, self.deadline) + seconds


@dataclass(eq=False)
class Job:
    """One segment, as far as scheduling goes.

    Its owner updates the second group of fields, and the scheduler the third.
    """

    listener: Listener
    voice_key: str
    num_prompt_tokens: int
    is_streaming: bool = True
    speed: float = 1.0
    held_back: float = 0.0  # seconds of its first run that are look-ahead, or trimmed silence

    num_tokens: int = 0
    last_token_at: float = 0.0
    token_interval: float = 0.0  # the LM's present pace
    text_interval: float = 0.0  # the same, as far as the text that still arrives allows
    is_complete: bool = False
    is_waiting_for_text: bool = False

    num_done_blocks: int = 0
    shared: SharedPrompt | None = None
    own_pages: list[int] = field(default_factory=list)

    @property
    def num_pages(self) -> int:
        return len(self.own_pages) + (len(self.shared.pages) if self.shared else 0)

    @property
    def pages(self) -> list[int]:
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
        return not self.listener.is_live, self.listener.deadline

    def ready_end(self, grid: Grid) -> int:
        """The number of blocks that its tokens so far allow, the prompt's included."""
        num_tokens = self.num_prompt_tokens + self.num_tokens
        return grid.num_covering(num_tokens) if self.is_complete else grid.num_final(num_tokens)

    def num_ready(self, grid: Grid) -> int:
        """Those of them that a run would compute, since no page holds them."""
        return self.ready_end(grid) - self.num_pages


@dataclass(frozen=True)
class Work:
    """Blocks of one job for the next batch: those after `past_pages`, up to `end_block`."""

    job: Job
    past_pages: list[int]
    new_pages: list[int]
    end_block: int
    is_last: bool = False
    prompt: SharedPrompt | None = None  # set if these are the blocks that its voice shares

    @property
    def num_blocks(self) -> int:
        return self.end_block - len(self.past_pages)
