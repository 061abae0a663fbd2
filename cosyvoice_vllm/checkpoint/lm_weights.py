"""The LM's weights in the layout of both backends, and their cached copy for vLLM."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from cosyvoice_vllm.checkpoint.cache import cached_folder
from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig, Vocabulary
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.weights import Weights, check_finite
from cosyvoice_vllm.core.errors import ModelFolderError

ARCHITECTURE = "CosyVoice2Model"
LM_FILE = "model.safetensors"

_log = logging.getLogger(__name__)
_LAYOUT_VERSION = 1  # part of the cache key


def read_lm_weights(folder: ModelFolder) -> dict[str, Tensor]:
    """Qwen2's tensors under `model.`, with one input table, and the head under `lm_head.`."""
    return _read(folder.llm_path, folder)


def read_replacement(path: Path, folder: ModelFolder) -> dict[str, Tensor]:
    """The same from a file like llm.pt, or a folder that holds one, which may change afterwards."""
    file = path / "llm.pt" if path.is_dir() else path
    if not file.is_file():
        raise ModelFolderError(f"There is no file {file}.")
    tensors = {name: tensor.clone() for name, tensor in _read(file, folder).items()}
    check_finite(tensors, file)
    return tensors


def save_for_vllm(tensors: Mapping[str, Tensor], target: Path) -> None:
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, target / LM_FILE)


def _read(file: Path, folder: ModelFolder) -> dict[str, Tensor]:
    config, weights = folder.config.lm, Weights(file)
    qwen = weights / "llm.model.model"
    inputs, head, head_bias = folder.family.read_lm_tables(weights, config)
    tensors = {
        "model.embed_tokens.weight": inputs,
        "model.norm.weight": qwen.take("norm.weight", config.width),
        "lm_head.weight": head,
        "lm_head.bias": head_bias,
    }
    for layer in range(config.num_layers):
        for name, shape in layer_shapes(config).items():
            tensors[f"model.layers.{layer}.{name}"] = qwen.take(f"layers.{layer}.{name}", *shape)
    weights.ignore("llm.model.lm_head.weight")
    weights.check_all_taken()
    return tensors


def convert_for_vllm(folder: ModelFolder) -> Path:
    return cached_for_vllm(folder, [folder.llm_path], lambda: read_lm_weights(folder))


def cached_for_vllm(
    folder: ModelFolder,
    sources: Sequence[Path],
    read: Callable[[], Mapping[str, Tensor]],
    **settings: Any,
) -> Path:
    """A folder that vLLM can load. It is made once for each content of the sources and config."""
    config = json.dumps({**_vllm_config(folder.config.lm), **settings}, indent=1)
    digest = hashlib.sha256()
    for source in sources:
        with source.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    digest.update(f"{_LAYOUT_VERSION}{config}".encode())

    def write(target: Path) -> None:
        _log.info("Converting %s for vLLM, once, into %s", folder.llm_file, target.parent)
        save_for_vllm(read(), target)
        (target / "config.json").write_text(config)

    name = f"vllm-{digest.hexdigest()[:32]}"
    return cached_folder(name, write, ["config.json", LM_FILE])


def layer_shapes(config: LmConfig) -> dict[str, tuple[int, ...]]:
    width, kv_width = config.width, config.num_kv_heads * config.head_size
    return {
        "input_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (width, width),
        "self_attn.q_proj.bias": (width,),
        "self_attn.k_proj.weight": (kv_width, width),
        "self_attn.k_proj.bias": (kv_width,),
        "self_attn.v_proj.weight": (kv_width, width),
        "self_attn.v_proj.bias": (kv_width,),
        "self_attn.o_proj.weight": (width, width),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (config.mlp_width, width),
        "mlp.up_proj.weight": (config.mlp_width, width),
        "mlp.down_proj.weight": (width, config.mlp_width),
    }


def from_vllm_config(hf_config: Any) -> LmConfig:
    """Reads ours back out of the configuration that vLLM has loaded."""
    fields = hf_config.cosyvoice
    vocabulary, sampling = Vocabulary(**fields["vocabulary"]), SamplingConfig(**fields["sampling"])
    return LmConfig(**{**fields, "vocabulary": vocabulary, "sampling": sampling})


def _vllm_config(config: LmConfig) -> dict[str, Any]:
    return {
        "architectures": [ARCHITECTURE],
        "model_type": "qwen2",
        "hidden_act": "silu",
        "hidden_size": config.width,
        "intermediate_size": config.mlp_width,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_heads,
        "num_key_value_heads": config.num_kv_heads,
        "rms_norm_eps": config.norm_eps,
        "rope_theta": config.rope_base,
        "max_position_embeddings": 32768,
        "use_sliding_window": False,
        "tie_word_embeddings": False,
        "vocab_size": config.vocabulary.size,
        "bos_token_id": config.vocabulary.sos,
        "eos_token_id": config.vocabulary.eos,
        "cosyvoice": asdict(config),
    }
