"""CosyVoice2's configuration, special ids and LM tables."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.checkpoint import sections
from cosyvoice_vllm.checkpoint.config import FlowConfig, LmConfig, ModelConfig, Vocabulary
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.checkpoint.sections import ESTIMATOR

if TYPE_CHECKING:  # a dry run reads this module where torch is not installed
    from torch import Tensor

    from cosyvoice_vllm.checkpoint.weights import Weights

YAML_FILE = "cosyvoice2.yaml"
# Until April 2025 the file had CosyVoice 1's name, and these two values were in upstream's code.
OLD_YAML_FILE = "cosyvoice.yaml"
_OLD_MIX_RATIO = (5, 15)
_OLD_BLOCK_TOKENS = 50

_FLOW_CLASS = "CausalMaskedDiffWithXvec"
_BLOCK_TOKENS = "flow.encoder.static_chunk_size"


def vocabulary(num_speech: int, num_text: int) -> Vocabulary:
    """Speech, the outputs EOS, one unused and FILL, then text, then SOS and TASK.

    The two gaps around SOS and TASK keep the ids equal to those of upstream's vLLM port.
    """
    sos = num_speech + 3 + num_text + 1
    ids = {"sos": sos, "task": sos + 1, "eos": num_speech, "fill": num_speech + 2}
    return Vocabulary(num_speech, num_speech + 3, num_text, size=sos + 3, **ids)


def read_lm_tables(weights: Weights, config: LmConfig) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    num_outputs = config.vocabulary.num_outputs
    width = config.width
    gap = torch.zeros(1, width)
    inputs = [
        weights.take("speech_embedding.weight", num_outputs, width),
        weights.take("llm.model.model.embed_tokens.weight", config.vocabulary.num_text, width),
        gap,
        weights.take("llm_embedding.weight", 2, width),
        gap,
    ]
    head = weights.take("llm_decoder.weight", num_outputs, width)
    return torch.cat(inputs), head, weights.take("llm_decoder.bias", num_outputs)


def describes_cosyvoice2(yaml_file: Path) -> bool:
    return Hyperparameters(yaml_file).is_class("flow", _FLOW_CLASS)


def read_config(folder: Path) -> ModelConfig:
    is_old = not (folder / YAML_FILE).exists()
    values = Hyperparameters(folder / (OLD_YAML_FILE if is_old else YAML_FILE))
    if not values.is_class("flow", _FLOW_CLASS):
        raise values.invalid("flow", f"CosyVoice2's {_FLOW_CLASS}")
    lacks_ratio = is_old and not values.has("llm.mix_ratio")
    mix_ratio = _OLD_MIX_RATIO if lacks_ratio else sections.read_mix_ratio(values)
    return ModelConfig(
        lm=sections.read_lm(values, folder, vocabulary, mix_ratio),
        flow=_read_flow(values, is_old),
        vocoder=sections.read_vocoder(values),
        prompt_mel=sections.read_prompt_mel(values),
    )


def _read_flow(values: Hyperparameters, is_old: bool) -> FlowConfig:
    values.expect(f"{ESTIMATOR}.act_fn", "gelu")
    heads = values.count(f"{ESTIMATOR}.num_heads")
    if is_old and not values.has(_BLOCK_TOKENS):
        return sections.read_flow(values, _OLD_BLOCK_TOKENS, heads)
    flow = sections.read_flow(values, values.count(_BLOCK_TOKENS), heads)
    if values.count(f"{ESTIMATOR}.static_chunk_size") != flow.block_frames:
        raise values.invalid(f"{ESTIMATOR}.static_chunk_size", "twice the encoder's")
    return flow
