"""What differs between the generations of CosyVoice. A new one is a row here, and two modules."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from cosyvoice_vllm.checkpoint import cosyvoice2
from cosyvoice_vllm.checkpoint.config import LmConfig, ModelConfig
from cosyvoice_vllm.checkpoint.weights import Weights


@dataclass(frozen=True)
class Family:
    name: str
    yaml_file: str  # which tells a folder's family
    clip_models: tuple[str, str]  # the ONNX files of the speech tokenizer and the speaker model
    # Sizes, special ids and the prompt's mel, from the folder.
    read_config: Callable[[Path], ModelConfig]
    # The one table of all inputs, the head and its bias, from llm.pt. The layers are all Qwen2's.
    read_lm_tables: Callable[[Weights, LmConfig], tuple[Tensor, Tensor, Tensor]]
    # The text before <|endofprompt|> for a request's instruction, if any. None leaves both out.
    preamble: Callable[[str | None], str | None]
    # The function that builds the flow and the vocoder and states the vocoder's context: see
    # `acoustic.networks`. It is given by name, since its package imports this one.
    load_networks: str


FAMILIES = (
    Family(
        name="CosyVoice2",
        yaml_file=cosyvoice2.YAML_FILE,
        clip_models=("speech_tokenizer_v2.onnx", "campplus.onnx"),
        read_config=cosyvoice2.read_config,
        read_lm_tables=cosyvoice2.read_lm_tables,
        preamble=cosyvoice2.preamble,
        load_networks="cosyvoice_vllm.acoustic.cosyvoice2:load",
    ),
)
