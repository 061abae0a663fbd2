"""Conditional flow matching, which turns a batch of token blocks into mel blocks."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.checkpoint.weights import Weights

NUM_BRANCHES = 2  # of the guidance
_NOISE_FRAMES = 15000


class Encoder(Protocol):
    """The network that turns speech tokens into mu, the condition of the flow."""

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to [blocks * frames, mels]."""


class Estimator(Protocol):
    """The network that predicts the mel's velocity at one solver step."""

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        """Map [branches * blocks * frames, state, mu, speaker and prompt] to [the same, mels]."""


# The number is the most blocks in a segment.
MakeEncoder = Callable[[Weights, FlowConfig, int, Placement, PageStore], Encoder]
# The tensor holds the steps' times. They are fixed, so all that depends on them is done once.
MakeEstimator = Callable[[Weights, FlowConfig, Tensor, Placement, PageStore], Estimator]


def start_noise(num_mels: int) -> Tensor:
    """Draw upstream's fixed noise, [mels, frames]. It depends on the shape and the device."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, num_mels, _NOISE_FRAMES, generator=generator)[0]


def solver_times(num_steps: int) -> Tensor:
    """Compute the cosine schedule: the start of each solver step, and the end of the last."""
    return 1 - torch.cos(torch.linspace(0, 1, num_steps + 1) * 0.5 * math.pi)


class Flow:
    """The encoder, and an Euler solver over the estimator with classifier-free guidance."""

    def __init__(
        self,
        weights: Weights,
        config: FlowConfig,
        max_blocks: int,
        at: Placement,
        ops: Ops,
        make_encoder: MakeEncoder,
        make_estimator: MakeEstimator,
    ) -> None:
        self.config = config
        self.ops = ops
        self.pages = PageStore(at)
        self.before_step: Callable[[], None] = lambda: None  # where a CPU takes or yields cores
        self.make_estimator = make_estimator
        self.encoder = make_encoder(weights, config, max_blocks, at, self.pages)
        times = solver_times(config.num_steps)
        self._estimator = make_estimator(
            weights / "decoder.estimator", config, times[:-1], at, self.pages
        )
        self._step_sizes = times.diff().tolist()
        self._speaker = at.exact.linear(weights / "spk_embed_affine_layer")
        noise = start_noise(config.num_mels).T[: max_blocks * config.block_frames]
        self._noise = at.exact.put(noise).view(max_blocks, config.block_frames, -1)
        weights.check_all_taken()

    def __call__(self, table: Tensor, tokens: Tensor, prompt: Tensor, speakers: Tensor) -> Tensor:
        """Turn the arrays of `blocks.pack` into [blocks, frames, mels], in float32."""
        blocks = Blocks(table, self.config.block_tokens)
        mu = self.encoder(self.ops, tokens, blocks)
        speakers = F.linear(F.normalize(speakers), self._speaker.weight, self._speaker.bias)
        conditions = [mu.view_as(prompt), speakers[:, None].expand_as(prompt), prompt]

        # The second branch is unconditional: it gets the state and zeros.
        num_mels = self.config.num_mels
        guidance = self.config.guidance
        inputs = mu.new_zeros(NUM_BRANCHES, *prompt.shape[:2], 4 * num_mels)
        inputs[0, :, :, num_mels:] = torch.cat(conditions, 2)
        state = self._noise[blocks.index]
        for step, size in enumerate(self._step_sizes):
            self.before_step()
            inputs[:, :, :, :num_mels] = state
            velocity = self._estimator(self.ops, inputs.flatten(0, 2), step, blocks)
            conditional, unconditional = velocity.view(NUM_BRANCHES, *state.shape)
            state.add_(conditional, alpha=size * (1 + guidance))
            state.sub_(unconditional, alpha=size * guidance)
        return state
