"""The flow's encoder: speech tokens to two equal frames of mu each."""

from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.lookahead import Lookahead
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.checkpoint.weights import Weights


class Encoder:
    def __init__(
        self, flow: Weights, config: FlowConfig, max_blocks: int, at: Placement, pages: PageStore
    ) -> None:
        table = flow.take("input_embedding.weight")
        self._lookahead = Lookahead(flow / "pre_lookahead_layer", table, at, pages)
        self._repeats = config.frames_per_token

    def __call__(self, ops: Ops, tokens: Tensor, blocks: Blocks) -> Tensor:
        x = self._lookahead(ops, tokens, blocks)
        return x.repeat(1, self._repeats).view(-1, x.shape[1])
