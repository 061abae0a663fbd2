"""CosyVoice2's flow and vocoder."""

from cosyvoice_vllm.acoustic.cosyvoice2.flow import Flow
from cosyvoice_vllm.acoustic.cosyvoice2.vocoder import Vocoder
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.networks import Networks
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.stream import Geometry
from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.checkpoint.weights import Weights

_EAGER_AHEAD = 8  # frames, at which a first chunk's last one is off by about 0.5%


def load(
    flow_weights: Weights,
    hift: Weights,
    config: ModelConfig,
    max_blocks: int,
    at: Placement,
    ops: Ops,
) -> Networks:
    flow = Flow(flow_weights, config.flow, max_blocks, at, ops)
    vocoder = Vocoder(hift, config.vocoder, at, ops)
    geometry = Geometry(
        gap=vocoder.gap,
        behind=vocoder.context,
        ahead=vocoder.context,
        eager_ahead=_EAGER_AHEAD,
        pitch_reach=vocoder.source.pitch_reach,
        frame_samples=config.vocoder.frame_samples,
        num_mels=config.flow.num_mels,
    )
    return Networks(flow, flow.pages, vocoder, geometry)
