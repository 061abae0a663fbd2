"""Reads the LM's weights into the layout of both backends, and caches a copy for vLLM."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from cosyvoice_vllm.checkpoint.cache import cached_folder
from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig, Vocabulary
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.weights import Weights, check_finite, read_tensors
from cosyvoice_vllm.core.errors import ModelFolderError

LM_FILE = "model.safetensors"

_log = logging.getLogger(__name__)
_LAYOUT_VERSION = 1  # part of the cache key
_AWQ_FOLDER = "llm-awq"
_LAYERS = "model.layers."
_NORM = "model.norm.weight"


def read_lm_weights(folder: ModelFolder) -> dict[str, Tensor]:
    """Read Qwen2's tensors as `model.*`, with one embedding, and the head as `lm_head.*`."""
    return _read(folder.llm_path, folder)


def read_replacement(path: Path, folder: ModelFolder) -> dict[str, Tensor]:
    """Read and copy new weights from a file like llm.pt, or from a folder that holds one."""
    file = path / "llm.pt" if path.is_dir() else path
    if not file.is_file():
        raise ModelFolderError(f"There is no file {file}.")
    tensors = {name: tensor.clone() for name, tensor in _read(file, folder).items()}
    check_finite(tensors, file)
    return tensors


def save_for_vllm(tensors: Mapping[str, Tensor], target: Path) -> None:
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, target / LM_FILE)


def _read(file: Path, folder: ModelFolder) -> dict[str, Tensor]:
    config = folder.config.lm
    num_outputs = config.vocabulary.num_outputs
    weights = Weights(file)
    qwen = weights / "llm.model.model"
    tensors = {
        "model.embed_tokens.weight": _read_embedding(weights, config),
        _NORM: qwen.take("norm.weight", config.width),
        "lm_head.weight": weights.take("llm_decoder.weight", num_outputs, config.width),
        "lm_head.bias": torch.zeros(num_outputs),
    }
    if folder.family.has_head_bias:
        tensors["lm_head.bias"] = weights.take("llm_decoder.bias", num_outputs)
    for layer in range(config.num_layers):
        for name, shape in layer_shapes(config).items():
            tensors[f"{_LAYERS}{layer}.{name}"] = qwen.take(f"layers.{layer}.{name}", *shape)
    weights.ignore("llm.model.lm_head.weight")
    weights.check_all_taken()
    return tensors


def _read_embedding(weights: Weights, config: LmConfig) -> Tensor:
    """Join upstream's embedding tables into one, in the order of the vocabulary's ids."""
    ids = config.vocabulary
    tables = [
        weights.take("speech_embedding.weight", ids.num_outputs, config.width),
        weights.take("llm.model.model.embed_tokens.weight", ids.num_text, config.width),
    ]
    if ids.sos >= ids.num_outputs:  # SOS and TASK have their own table, with a gap on either side
        gap = torch.zeros(1, config.width)
        tables += [gap, weights.take("llm_embedding.weight", 2, config.width), gap]
    return torch.cat(tables)


def convert_for_vllm(folder: ModelFolder, is_awq: bool = False) -> Path:
    """Return a folder that vLLM can load, made once for each content of the weights and config.

    With `is_awq`, its layers are the quantised ones in the model folder's llm-awq.
    """
    settings = _vllm_config(folder.config.lm)
    awq_files: list[Path] = []
    if is_awq:
        awq_files, settings["quantization_config"] = _find_awq(folder.path / _AWQ_FOLDER)
    config = json.dumps(settings, indent=1)
    digest = hashlib.sha256()
    for source in (folder.llm_path, *awq_files):
        with source.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    digest.update(f"{_LAYOUT_VERSION}{config}".encode())

    def write(target: Path) -> None:
        _log.info("Converting %s for vLLM, once, into %s", folder.llm_file, target.parent)
        save_for_vllm(_read_awq(folder, awq_files) if is_awq else read_lm_weights(folder), target)
        (target / "config.json").write_text(config)

    name = f"vllm-{digest.hexdigest()[:32]}"
    return cached_folder(name, write, ["config.json", LM_FILE])


def _find_awq(source: Path) -> tuple[list[Path], Any]:
    """Return the files of a folder's quantised weights, and its `quantization_config`."""
    if not (files := sorted(source.glob("*.safetensors"))):
        raise ModelFolderError(f"{source} holds no weights: make them with client/make_awq.py.")
    file = source / "config.json"
    try:
        return files, json.loads(file.read_bytes())["quantization_config"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelFolderError(f"{file} is missing, or has no quantization_config.") from error


def _read_awq(folder: ModelFolder, files: Sequence[Path]) -> dict[str, Tensor]:
    """Join quantised Qwen2 layers with the embedding and the head of llm.pt."""
    ours = read_lm_weights(folder)
    theirs = {name: value for file in files for name, value in read_tensors(file).items()}
    # Quantising leaves the last norm alone, and training does not.
    if _NORM not in theirs or not theirs[_NORM].equal(ours[_NORM].to(theirs[_NORM].dtype)):
        raise ModelFolderError(
            f"{files[0].parent} was not made from this {folder.llm_file}: make it again."
        )
    return {
        **{name: value for name, value in ours.items() if not name.startswith(_LAYERS)},
        **{name: value for name, value in theirs.items() if name.startswith(_LAYERS)},
    }


def layer_shapes(config: LmConfig) -> dict[str, tuple[int, ...]]:
    width = config.width
    kv_width = config.num_kv_heads * config.head_size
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
    """Read our configuration back out of the one that vLLM has loaded."""
    fields = hf_config.cosyvoice
    vocabulary = Vocabulary(**fields["vocabulary"])
    sampling = SamplingConfig(**fields["sampling"])
    return LmConfig(**{**fields, "vocabulary": vocabulary, "sampling": sampling})


def _vllm_config(config: LmConfig) -> dict[str, Any]:
    return {
        "architectures": ["CosyVoice2Model"],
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
