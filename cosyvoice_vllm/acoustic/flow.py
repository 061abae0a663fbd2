"""Turns a batch of speech-token blocks into mel frames, by conditional flow matching."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import NO_TOKEN, Blocks
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.ops import TAIL, Ops
from cosyvoice_vllm.acoustic.pages import PageStore, Slot
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.checkpoint.weights import Weights

NUM_BRANCHES = 2  # of the guidance
_NOISE_FRAMES = 15000
_LOOKAHEAD_SLOPE = 0.01


@dataclass(frozen=True)
class FlowSetup:
    """Holds what every layer of the flow is built from, besides its own weights."""

    config: FlowConfig
    max_blocks: int  # in a segment
    times: Tensor  # of the solver's steps. They are fixed, so all that depends on them is done once
    at: Placement
    pages: PageStore

    def step_slots(self, *shape: int) -> list[Slot]:
        """Reserve a cache for each solver step, with this shape for each guidance branch."""
        return [self.pages.reserve(NUM_BRANCHES, *shape) for _ in self.times]


class Encoder(Protocol):
    """An encoder turns speech tokens into mu, the condition of the flow."""

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to [blocks * frames, mels]."""


class Estimator(Protocol):
    """An estimator predicts the mel's velocity at one solver step."""

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        """Map [branches * blocks * frames, state, mu, speaker and prompt] to [the same, mels]."""


MakeEncoder = Callable[[Weights, FlowSetup], Encoder]
MakeEstimator = Callable[[Weights, FlowSetup], Estimator]


class Lookahead:
    """Embeds the tokens, and convolves each with the next three and then the two before.

    It is the flow's first layer, and the only one that reads tokens after its own.
    """

    def __init__(self, weights: Weights, table: Tensor, setup: FlowSetup) -> None:
        """Build the layer. `table` holds each token's embedding."""
        padded = F.pad(table, (0, 0, 0, -NO_TOKEN))  # NO_TOKEN selects the last row
        self._table = setup.at.put(padded)
        self._ahead = setup.at.linear(weights / "conv1")
        self._back = setup.at.linear(weights / "conv2")
        self._slot = setup.pages.reserve(1, TAIL, self._ahead.num_outputs)

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        """Map [blocks, tokens with look-ahead] to [blocks * tokens, width]."""
        size = blocks.block_tokens
        embedded = self._table[tokens]
        ahead = embedded.unfold(1, tokens.shape[1] - size + 1, 1).transpose(2, 3)
        x = ops.linear(ahead.reshape(len(blocks) * size, -1).contiguous(), self._ahead)
        x = ops.causal_taps(F.leaky_relu(x, _LOOKAHEAD_SLOPE), self._slot.pages, blocks)
        return ops.linear(x, self._back, embedded[:, :size].reshape(len(x), -1))


def start_noise(num_mels: int) -> Tensor:
    """Draw upstream's fixed noise, [mels, frames]. It depends on the shape and the device."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, num_mels, _NOISE_FRAMES, generator=generator)[0]


def solver_times(num_steps: int) -> Tensor:
    """Compute the cosine schedule: the start of each solver step, and the end of the last."""
    return 1 - torch.cos(torch.linspace(0, 1, num_steps + 1) * 0.5 * math.pi)


class Flow:
    """Runs the encoder, then an Euler solver over the estimator, with classifier-free guidance."""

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
        self.before_step: Callable[[], None] = lambda: None  # where a CPU takes or yields cores
        self.make_estimator = make_estimator
        times = solver_times(config.num_steps)
        self.setup = FlowSetup(config, max_blocks, times[:-1], at, PageStore(at))
        self.encoder = make_encoder(weights, self.setup)
        self._estimator = make_estimator(weights / "decoder.estimator", self.setup)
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
