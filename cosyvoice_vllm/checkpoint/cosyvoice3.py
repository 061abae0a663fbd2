"""CosyVoice3's configuration, special ids and LM tables."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.checkpoint import sections
from cosyvoice_vllm.checkpoint.config import (
    FlowConfig,
    LmConfig,
    ModelConfig,
    SilenceConfig,
    Vocabulary,
)
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.checkpoint.sections import ESTIMATOR

if TYPE_CHECKING:  # a dry run reads this module where torch is not installed
    from torch import Tensor

    from cosyvoice_vllm.checkpoint.weights import Weights

YAML_FILE = "cosyvoice3.yaml"
SILENCE = SilenceConfig(frozenset({1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323}), max_run=5)

_CLASSES = {"flow": "CausalMaskedDiffWithDiT", "hift": "CausalHiFTGenerator"}
_NUM_CONTROL = 200  # outputs after the speech tokens, of which four have a meaning


def vocabulary(num_speech: int, num_text: int) -> Vocabulary:
    """Speech, then SOS, EOS, TASK, FILL and the unused outputs, then text."""
    num_outputs = num_speech + _NUM_CONTROL
    sos, eos, task, fill = range(num_speech, num_speech + 4)
    size = num_outputs + num_text
    return Vocabulary(num_speech, num_outputs, num_text, size, sos, task, eos, fill)


def read_lm_tables(weights: Weights, config: LmConfig) -> tuple[Tensor, Tensor, Tensor]:
    """The head has no bias, so it gets one of zeros."""
    import torch

    shape = config.vocabulary.num_outputs, config.width
    speech = weights.take("speech_embedding.weight", *shape)
    text_shape = config.vocabulary.num_text, config.width
    text = weights.take("llm.model.model.embed_tokens.weight", *text_shape)
    head = weights.take("llm_decoder.weight", *shape)
    return torch.cat([speech, text]), head, torch.zeros(len(head))


def read_config(folder: Path) -> ModelConfig:
    values = Hyperparameters(folder / YAML_FILE)
    for key, name in _CLASSES.items():
        if not values.is_class(key, name):
            raise values.invalid(key, f"CosyVoice3's {name}")
    return ModelConfig(
        lm=sections.read_lm(values, folder, vocabulary, sections.read_mix_ratio(values)),
        flow=_read_flow(values),
        vocoder=sections.read_vocoder(values),
        prompt_mel=sections.read_prompt_mel(values),
        silence=SILENCE,
    )


def _read_flow(values: Hyperparameters) -> FlowConfig:
    key = f"{ESTIMATOR}.static_chunk_size"
    block_tokens, odd = divmod(values.count(key), 2)
    if odd:
        raise values.invalid(key, "the frames of a whole number of tokens")
    return sections.read_flow(values, block_tokens, values.count(f"{ESTIMATOR}.heads"))
