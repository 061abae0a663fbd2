"""Defines repetition-aware sampling (RAS), by which every backend draws the LM's tokens.

Upstream draws from the nucleus and, if that repeats a recent token, draws again from everything
but that token. Here the two draws are summed into one distribution, so shapes are static and a
token takes exactly one random number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.lm.backend import LmRequest, Rule

NO_TOKEN = -1
_NO_LIMIT = 2**31
_LEAST_LOGIT = -600.0  # its exponential is still a float64, so a second draw has a choice
_FEW = 256  # candidates, up to which a square matrix of them is cheaper than two running sums


def model_rule(config: SamplingConfig) -> Rule:
    """Return the sampling parameters that the model's own configuration gives."""
    return Rule(1.0, config.top_p, config.top_k, config.min_repeats)


def requested_rule(options: Options, config: SamplingConfig) -> Rule | None:
    """Return the sampling parameters that a request asks for, or None if they are the model's."""
    if options.temperature == 0:
        return Rule(1.0, 1.0, 1, _NO_LIMIT)
    rule = Rule(
        float(options.temperature),
        config.top_p if options.top_p is None else float(options.top_p),
        config.top_k if options.top_k is None else options.top_k or _NO_LIMIT,
        config.min_repeats if options.repetition_aware else _NO_LIMIT,
    )
    return None if rule == model_rule(config) else rule


def probabilities(
    logits: Tensor, recent: Tensor, config: SamplingConfig, rules: Tensor | None = None
) -> Tensor:
    """Return the float64 distribution of each row's next token.

    `logits` is [rows, outputs], and `recent` holds the last generated tokens, [rows, window].
    `rules` gives each row a `Rule` of its own. All outputs are then sorted, which takes longer.
    """
    num_outputs = logits.shape[1]
    max_mass: Tensor | float = config.top_p
    min_repeats: Tensor | int = config.min_repeats
    if rules is not None:
        temperature, max_mass, max_count, min_repeats = rules[:, :, None].unbind(1)
        scaled = (logits.double() - logits.amax(1, keepdim=True)) / temperature
        logits = scaled.clamp(min=_LEAST_LOGIT).where(logits != -torch.inf, -torch.inf)
    p = logits.softmax(1, dtype=torch.float64)

    # A positive float's bits order as its value does. The id below them breaks ties to the lower.
    ids = torch.arange(num_outputs, device=p.device)
    keys = p.float().view(torch.int32).long() * num_outputs - ids
    top = keys.topk(min(config.top_k, num_outputs) if rules is None else num_outputs).indices
    top_p = p.gather(1, top)
    nucleus = top_p * (top_p.cumsum(1) - top_p < max_mass)
    if rules is not None:
        nucleus = nucleus * (ids < max_count)
    nucleus = nucleus / nucleus.sum(1, keepdim=True)
    is_repeat = (top[:, :, None] == recent[:, None, :]).sum(2) >= min_repeats

    sum_of_others = _summing_others(top_p)
    tail = p.scatter(1, top, 0.0)
    rest = tail.sum(1, keepdim=True) + sum_of_others(top_p)
    redraw = nucleus * is_repeat / rest.clamp(min=1e-300)
    top_result = nucleus * ~is_repeat + top_p * sum_of_others(redraw)
    return (tail * redraw.sum(1, keepdim=True)).scatter(1, top, top_result)


def _summing_others(like: Tensor) -> Callable[[Tensor], Tensor]:
    """Make a function that gives each entry of a row the sum of all the others.

    It never subtracts from a total, since one token may hold all of the mass but 1e-30.
    """

    def before(x: Tensor) -> Tensor:
        return F.pad(x[:, :-1], (1, 0)).cumsum(1)

    if like.shape[1] > _FEW:
        return lambda x: before(x) + before(x.flip(1)).flip(1)
    others = 1 - torch.eye(like.shape[1], dtype=like.dtype, device=like.device)
    return lambda x: (x[:, None] * others).sum(2)


def sample(
    logits: Tensor,
    recent: Tensor,
    may_end: Tensor,
    draws: Tensor,
    config: SamplingConfig,
    rules: Tensor | None = None,
) -> Tensor:
    """Sample one token for each row, by inverting its distribution at `draws`, in [0, 1).

    A row without a distribution gives the last id. With `rules`, a draw of -1 - t forces token t.
    """
    ids = torch.arange(logits.shape[1], device=logits.device)
    is_allowed = (ids < config.num_speech) | ((ids == config.eos) & may_end[:, None])
    p = probabilities(logits.where(is_allowed, -torch.inf), recent, config, rules)
    # A parallel sum may rise by a rounding error where p is zero, which must never be picked.
    below = p.cumsum(1) * (p > 0)
    is_past = below > draws[:, None] * below.amax(1, keepdim=True)
    is_past[:, -1].fill_(True)
    tokens = is_past.byte().argmax(1)
    return tokens if rules is None else tokens.where(draws >= 0, (-1 - draws).long())


def random_numbers(request: LmRequest) -> NDArray[np.float64]:
    """Return one uniform number for each token that the request may generate."""
    if request.forced:
        return -1 - np.array(request.forced, np.float64)
    generator = np.random.Generator(np.random.PCG64(request.seed))
    return generator.random(request.first_draw + request.max_tokens)[request.first_draw :]


def recent_tokens(tokens: Sequence[int], config: SamplingConfig) -> list[int]:
    """Return the last `config.window` tokens, padded in front with NO_TOKEN."""
    recent = tokens[-config.window :]
    return [*[NO_TOKEN] * (config.window - len(recent)), *recent]


@dataclass(eq=False)
class Row:
    """Holds a request's sampling state, for backends that keep its tokens on the host."""

    request: LmRequest
    generated: list[int]  # the backend's own list, which it appends to

    def __post_init__(self) -> None:
        self.draws = random_numbers(self.request)

    def recent(self, config: SamplingConfig) -> list[int]:
        """Return the tokens that the repetition rule looks back on."""
        return recent_tokens([*self.request.history, *self.generated[-config.window :]], config)


def rule_table(
    rows: Sequence[Row], size: int, config: SamplingConfig, device: torch.device
) -> Tensor | None:
    """Return the `rules` of `sample`, padded to `size` rows, or None if no request needs them."""
    if all(row.request.is_plain for row in rows):
        return None
    usual = model_rule(config)
    rules = [row.request.rule or usual for row in rows] + [usual] * (size - len(rows))
    return torch.tensor(rules, dtype=torch.float64, device=device)


def sample_rows(logits: Tensor, rows: Sequence[Row], config: SamplingConfig) -> Tensor:
    """Sample each request's next token.

    Those with the model's own rule are sampled apart, so that they never pay for a full sort.
    """
    if len({row.request.is_plain for row in rows}) > 1:
        tokens = torch.empty(len(rows), dtype=torch.int64, device=logits.device)
        for is_plain in (False, True):
            own = [index for index, row in enumerate(rows) if row.request.is_plain == is_plain]
            tokens[own] = sample_rows(logits[own], [rows[index] for index in own], config)
        return tokens
    tensor = partial(torch.as_tensor, device=logits.device)
    recent = tensor([row.recent(config) for row in rows])
    may_end = tensor([len(row.generated) >= row.request.min_tokens for row in rows])
    draws = np.array([row.draws[min(len(row.generated), len(row.draws) - 1)] for row in rows])
    rules = rule_table(rows, len(rows), config, logits.device)
    return sample(logits, recent, may_end, tensor(draws), config, rules)
