"""Carries a request to our sampler inside vLLM's engine process, and its choice back out.

vLLM samples greedily. Our logits processor has already drawn the token by then, and leaves it as
the only peak. So vLLM's own seeds and filters play no part.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cosyvoice_vllm.lm.backend import LmRequest, Probe, Rule, Urgency

_KEY = "cosyvoice"


def to_extra_args(request: LmRequest) -> dict[str, Any]:
    """Encode a request as the `extra_args` of vLLM's SamplingParams."""
    probe = request.probe and (request.probe.heads, request.probe.positions)
    return {_KEY: {**vars(request), "probe": probe}}


def from_sampling_params(params: Any) -> LmRequest | None:
    """Decode the request again. It is None for one that is not ours, such as vLLM's warm-up."""
    fields = (params.extra_args or {}).get(_KEY)
    if fields is None:
        return None
    rule = fields["rule"] and Rule(*fields["rule"])
    probe = fields["probe"] and Probe(tuple(fields["probe"][0]), tuple(fields["probe"][1]))
    urgency = Urgency(*fields["urgency"])
    return LmRequest(**{**fields, "rule": rule, "urgency": urgency, "probe": probe})


def with_peaks(tokens: Sequence[int], peaks: Sequence[Sequence[int]]) -> list[int]:
    """Append attention peaks to a step's tokens, as negative numbers.

    No other output of vLLM's is both cheap and sure to arrive whole when the reader falls behind.
    """
    return [*tokens, *(~peak for row in peaks[: len(tokens)] for peak in row)]


def take_peaks(output: Sequence[int], probe: Probe) -> list[int]:
    """Undo `with_peaks` for a run of steps: return the tokens, and give the probe its peaks."""
    peaks = [~value for value in output if value < 0]
    width = len(probe.heads)
    probe.peaks.extend(peaks[start : start + width] for start in range(0, len(peaks), width))
    return [value for value in output if value >= 0]


def one_hot_logits(tokens: Tensor, logits: Tensor) -> Tensor:
    """Return logits of this shape from which greedy sampling can pick only `tokens`."""
    return torch.full_like(logits, -torch.inf).scatter_(1, tokens[:, None], 0.0)
