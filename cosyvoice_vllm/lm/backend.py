"""Defines what an LM backend does, and its requests: token ids in, speech token ids out."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cosyvoice_vllm.checkpoint.config import Vocabulary
from cosyvoice_vllm.core.errors import EngineError

if TYPE_CHECKING:
    from torch import Tensor

    from cosyvoice_vllm.checkpoint.adapter import Lora

MAX_CONTEXT = 4096
MAX_REQUESTS = 256  # that advance together
_NOT_FINITE = "The language model's output is not finite. Try another --dtype."


class Rule(NamedTuple):
    """Holds the sampling parameters of a request that does not use the model's own."""

    temperature: float
    top_p: float
    top_k: int
    min_repeats: int  # above the window's size, nothing is drawn again


class Policy(NamedTuple):
    """Names the weights and the sampling rule with which one request's tokens are made."""

    rule: Rule | None = None  # None is the model's
    adapter: int = 0
    weights_version: int = 0


class Urgency(NamedTuple):
    """Says how soon a request's tokens are needed."""

    is_live: bool = False  # someone is listening
    num_awaited: int = 0  # so many of its first tokens stand between a listener and first audio
    # The flow is behind, so no token is needed sooner than this after the one before. The latest
    # request's figure holds for all.
    least_token_seconds: float = 0.0

    @property
    def priority(self) -> int:
        """The request's priority in vLLM's scheduler, where the lowest number goes first."""
        return 0 if self.num_awaited else 1 if self.is_live else 2


DEFAULT_POLICY = Policy()
NOT_URGENT = Urgency()


@dataclass(frozen=True, eq=False)
class Probe:
    """Asks which prompt position each of some attention heads peaks on, as each token is made.

    Word times come from these. Before it yields a token, the backend adds a row to `peaks`, with an
    index into `positions` for each head.
    """

    heads: tuple[int, ...]  # counted through all layers
    positions: tuple[int, ...]
    peaks: list[list[int]] = field(default_factory=list)


@dataclass(frozen=True)
class LmRequest:
    """Asks the LM to continue `prompt` until the model ends or `max_tokens` exist.

    `Interleaver` builds these. Every backend draws the same tokens for the same request.
    """

    prompt: tuple[int, ...]
    seed: int
    min_tokens: int  # the model cannot end before it has made this many
    max_tokens: int
    history: tuple[int, ...] = ()  # the latest speech generated before, for the repetition rule
    first_draw: int = 0  # how many of the seed's random numbers are used up
    rule: Rule | None = None  # None is the model's
    forced: tuple[int, ...] = ()  # if given, these `max_tokens` outputs are taken and none is drawn
    adapter: int = 0  # the id of a loaded adapter, or none
    urgency: Urgency = NOT_URGENT
    probe: Probe | None = None  # it changes no token

    @property
    def is_plain(self) -> bool:
        """Whether it samples by the model's own rule, which has a faster path."""
        return self.rule is None and not self.forced


@dataclass(frozen=True)
class Trace:
    """Holds a finished request's tokens, with any end token, and their raw log-probabilities."""

    outputs: list[int]
    logprobs: list[float]
    num_cached_tokens: int
    rows: list[list[float]]  # the log-probabilities of all outputs at each step, if asked for

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.logprobs)):
            raise EngineError(_NOT_FINITE)


class Backend(Protocol):
    """Runs the LM, on vLLM or on plain PyTorch. All calls are made on the engine's event loop."""

    name: str
    can_probe: bool

    def generate(self, request: LmRequest) -> AsyncGenerator[list[int], None]:
        """Yield new speech tokens as they come. Closing or cancelling it aborts the request."""

    async def trace(self, request: LmRequest, with_rows: bool = False) -> Trace:
        """Run a request to its end, with log-probabilities.

        Requests that begin together with the same prompt share its prefill.
        """

    def use_threads(self, count: int) -> None:
        """Use `count` CPU threads from the next step on. vLLM's own worker cannot change them."""

    async def add_adapter(self, adapter: int, lora: Lora) -> None:
        """Load a LoRA adapter. An id is never used twice, so it can key the prefix cache."""

    async def remove_adapter(self, adapter: int) -> None:
        """Unload an adapter, which no request may still use."""

    async def replace_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load new weights and drop the prefix cache. No request may be under way."""

    @property
    def num_requests(self) -> int:
        """How many requests the backend still works on."""

    @property
    def is_dead(self) -> bool:
        """Whether the backend has failed for good."""

    async def close(self) -> None:
        """Stop all work and free the model."""


def speech_only(sampled: Sequence[int], vocabulary: Vocabulary) -> list[int]:
    """Drop the end token. The sampler yields another control id only if it has no distribution."""
    if sampled and sampled[-1] >= vocabulary.num_speech and sampled[-1] != vocabulary.eos:
        raise EngineError(_NOT_FINITE)
    return [token for token in sampled if token < vocabulary.num_speech]
