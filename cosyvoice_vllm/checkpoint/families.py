"""What differs between the generations of CosyVoice. A new one is a row here, and two modules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.checkpoint import cosyvoice2, cosyvoice3
from cosyvoice_vllm.checkpoint.config import LmConfig, ModelConfig
from cosyvoice_vllm.checkpoint.prompt_format import PromptFormat, SystemPromptFormat

if TYPE_CHECKING:  # a dry run reads this module where torch is not installed
    from torch import Tensor

    from cosyvoice_vllm.checkpoint.weights import Weights


@dataclass(frozen=True)
class Family:
    name: str
    repository: str  # the official one on Hugging Face
    revision: str  # of that repository, whose files' names and shapes this code is written for
    yaml_file: str  # which tells a folder's family
    clip_models: tuple[str, str]  # the ONNX files of the speech tokenizer and the speaker model
    tokenizer_bytes: int  # the size of the official speech tokenizer's file
    # Sizes, special ids and the prompt's mel, from the folder.
    read_config: Callable[[Path], ModelConfig]
    # The one table of all inputs, the head and its bias, from llm.pt. The layers are all Qwen2's.
    read_lm_tables: Callable[[Weights, LmConfig], tuple[Tensor, Tensor, Tensor]]
    prompt_format: PromptFormat
    has_extended_text: bool  # phoneme tags, five more languages, and Japanese as katakana
    # The parts of the flow and the vocoder: see `acoustic.model.Networks`. They are given by name,
    # since their package imports this one.
    networks: str


COSYVOICE2 = Family(
    name="CosyVoice2",
    repository="FunAudioLLM/CosyVoice2-0.5B",
    revision="eec1ae6c79877dbd9379285cf8789c9e0879293d",
    yaml_file=cosyvoice2.YAML_FILE,
    clip_models=("speech_tokenizer_v2.onnx", "campplus.onnx"),
    tokenizer_bytes=496_082_973,
    read_config=cosyvoice2.read_config,
    read_lm_tables=cosyvoice2.read_lm_tables,
    prompt_format=PromptFormat(),
    has_extended_text=False,
    networks="cosyvoice_vllm.acoustic.cosyvoice2:NETWORKS",
)
COSYVOICE3 = Family(
    name="CosyVoice3",
    repository="FunAudioLLM/Fun-CosyVoice3-0.5B-2512",
    revision="29e01c4e8d000f4bcd70751be16fa94bf3d85a18",
    yaml_file=cosyvoice3.YAML_FILE,
    clip_models=("speech_tokenizer_v3.onnx", "campplus.onnx"),
    tokenizer_bytes=969_451_503,
    read_config=cosyvoice3.read_config,
    read_lm_tables=cosyvoice3.read_lm_tables,
    prompt_format=SystemPromptFormat(),
    has_extended_text=True,
    networks="cosyvoice_vllm.acoustic.cosyvoice3:NETWORKS",
)
FAMILIES = (COSYVOICE2, COSYVOICE3)
