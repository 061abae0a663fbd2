"""The names and shapes of CosyVoice3's tensors, at its own size or at another."""

import math
from dataclasses import dataclass

from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.checkpoint.lm_weights import layer_shapes

Shapes = dict[str, tuple[int, ...]]

_TIME_WIDTH = 256
_POSITION_TAPS = 31
_PITCH_WIDTH = 512
_NUM_HARMONICS = 9
_UP_TAPS = (16, 11, 7)
_SOURCE_TAPS = (7, 7, 11)
_BLOCK_TAPS = (3, 7, 11)


@dataclass(frozen=True)
class Sizes:
    """The sizes that no configuration file gives. The defaults are the official model's."""

    flow_width: int = 1024
    flow_layers: int = 22
    position_groups: int = 16
    vocoder_width: int = 512


def shapes(config: ModelConfig, sizes: Sizes) -> dict[str, Shapes]:
    """Return the shapes of the tensors in each weights file, by the file's stem."""
    return {"llm": _lm(config), "flow": _flow(config, sizes), "hift": _vocoder(config, sizes)}


def _lm(config: ModelConfig) -> Shapes:
    lm = config.lm
    qwen = "llm.model.model"
    text = lm.vocabulary.num_text, lm.width
    speech = lm.vocabulary.num_outputs, lm.width
    return {
        f"{qwen}.embed_tokens.weight": text,
        **{
            f"{qwen}.layers.{index}.{name}": shape
            for index in range(lm.num_layers)
            for name, shape in layer_shapes(lm).items()
        },
        f"{qwen}.norm.weight": (lm.width,),
        "llm.model.lm_head.weight": text,
        "llm_decoder.weight": speech,
        "speech_embedding.weight": speech,
    }


def _flow(config: ModelConfig, sizes: Sizes) -> Shapes:
    flow = config.flow
    width = sizes.flow_width
    position = width, width // sizes.position_groups, _POSITION_TAPS
    estimator = {
        "time_embed.time_mlp.0": (width, _TIME_WIDTH),
        "time_embed.time_mlp.2": (width, width),
        "input_embed.proj": (width, 4 * flow.num_mels),
        "input_embed.conv_pos_embed.conv1.0": position,
        "input_embed.conv_pos_embed.conv2.0": position,
        "norm_out.linear": (2 * width, width),
        "proj_out": (flow.num_mels, width),
    }
    block = {
        "attn_norm.linear": (6 * width, width),
        **{f"attn.to_{name}": (width, width) for name in ("q", "k", "v", "out.0")},
        "ff.ff.0.0": (2 * width, width),
        "ff.ff.2": (width, 2 * width),
    }
    for index in range(sizes.flow_layers):
        estimator |= {f"transformer_blocks.{index}.{name}": block[name] for name in block}
    layers = {
        "spk_embed_affine_layer": (flow.num_mels, flow.embedding_size),
        "pre_lookahead_layer.conv1": (width, flow.num_mels, flow.lookahead_tokens + 1),
        "pre_lookahead_layer.conv2": (flow.num_mels, width, 3),
        **{f"decoder.estimator.{name}": shape for name, shape in estimator.items()},
    }
    return {
        "input_embedding.weight": (config.lm.vocabulary.num_speech, flow.num_mels),
        "decoder.estimator.rotary_embed.inv_freq": (width // flow.estimator_heads // 2,),
        **_plain(layers),
    }


def _vocoder(config: ModelConfig, sizes: Sizes) -> Shapes:
    mels = config.flow.num_mels
    width = sizes.vocoder_width
    spectrum = config.vocoder.n_fft + 2
    plain: Shapes = {
        "m_source.l_linear": (1, _NUM_HARMONICS),
        "f0_predictor.classifier": (1, _PITCH_WIDTH),
    }
    normed: Shapes = {
        "conv_pre": (width, mels, 5),
        "f0_predictor.condnet.0": (_PITCH_WIDTH, mels, 4),
        **{f"f0_predictor.condnet.{at}": (_PITCH_WIDTH, _PITCH_WIDTH, 3) for at in (2, 4, 6, 8)},
    }
    alphas: Shapes = {}
    for level, up_taps in enumerate(_UP_TAPS):
        width //= 2
        normed[f"ups.{level}"] = width, 2 * width, up_taps
        stride = math.prod(config.vocoder.upsample_rates[level + 1 :])
        plain[f"source_downs.{level}"] = width, spectrum, 2 * stride if stride > 1 else 1
        blocks = {f"resblocks.{3 * level + at}": taps for at, taps in enumerate(_BLOCK_TAPS)}
        blocks[f"source_resblocks.{level}"] = _SOURCE_TAPS[level]
        for block, taps in blocks.items():
            for unit in ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2"):
                normed[f"{block}.convs{unit}"] = width, width, taps
                alphas[f"{block}.activations{unit}.alpha"] = (width,)
    normed["conv_post"] = spectrum, width, 7
    return {**_plain(plain), **_weight_normed(normed), **alphas}


def _plain(layers: Shapes) -> Shapes:
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return {**{f"{name}.weight": shape for name, shape in layers.items()}, **biases}


def _weight_normed(layers: Shapes) -> Shapes:
    tensors: Shapes = {}
    for name, shape in layers.items():
        tensors[f"{name}.bias"] = shape[:1]
        tensors[f"{name}.parametrizations.weight.original0"] = shape[0], 1, 1
        tensors[f"{name}.parametrizations.weight.original1"] = shape
    return tensors
