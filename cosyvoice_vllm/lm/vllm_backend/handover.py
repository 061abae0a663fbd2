"""How a request reaches our sampler inside vLLM's engine process, and how its choice gets out.

vLLM samples greedily. Our logits processor has already drawn the token by then, and leaves it as
the only peak. So vLLM's own seeds and filters play no part.
"""

from typing import Any

import torch
from torch import Tensor

from cosyvoice_vllm.lm.backend import LmRequest, Rule

_KEY = "cosyvoice"


def to_extra_args(request: LmRequest) -> dict[str, Any]:
    return {_KEY: vars(request)}


def from_sampling_params(params: Any) -> LmRequest | None:
    """None for a request that is not ours to sample, such as vLLM's warm-up."""
    fields = (params.extra_args or {}).get(_KEY)
    if fields is None:
        return None
    return LmRequest(**{**fields, "rule": fields["rule"] and Rule(*fields["rule"])})


def one_hot_logits(tokens: Tensor, logits: Tensor) -> Tensor:
    """Logits like these, from which greedy sampling can pick only `tokens`."""
    return torch.full_like(logits, -torch.inf).scatter_(1, tokens[:, None], 0.0)
