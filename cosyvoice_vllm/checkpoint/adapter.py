"""Reads a LoRA adapter as PEFT saves it, and writes the copy that vLLM loads."""

import json
import math
import re
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.checkpoint.lm_weights import layer_shapes
from cosyvoice_vllm.checkpoint.weights import check_finite, read_tensors
from cosyvoice_vllm.core.errors import ModelFolderError

# For each linear layer, A [rank, inputs] and B [outputs, rank]. B includes the adapter's scale.
Lora = dict[str, tuple[Tensor, Tensor]]

_CONFIG_FILE = "adapter_config.json"
_TENSOR_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# The prefix depends on which module was wrapped: upstream's whole LM, or the Qwen2 inside it.
_KEY = re.compile(r"(?:.*\.)?layers\.(\d+)\.(\w+\.\w+_proj)\.lora_([AB])\.weight")
# Settings that change what an adapter computes, or the base weights that it expects.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
)
_BASE_CHANGING = ("pissa", "olora", "corda", "loftq", "lora_ga")


def read_adapter(folder: Path, config: LmConfig, max_rank: int) -> Lora:
    settings = _read_settings(folder / _CONFIG_FILE)
    file = next((folder / name for name in _TENSOR_FILES if (folder / name).is_file()), None)
    if file is None:
        raise ModelFolderError(f"{folder} lacks {_TENSOR_FILES[0]}.")
    lora = {}
    for name, (a, b) in _read_pairs(file, config).items():
        if len(a) > max_rank:
            raise ModelFolderError(
                f"{file} has the rank {len(a)}, and --max-adapter-rank is {max_rank}."
            )
        divisor = math.sqrt(len(a)) if settings.get("use_rslora") else len(a)
        lora[name] = a.clone(), b * (settings["lora_alpha"] / divisor)
        check_finite({f"{name}.lora_A": a, f"{name}.lora_B": lora[name][1]}, file)
    return lora


def save_adapter(lora: Lora, folder: Path) -> None:
    """Write an adapter in PEFT's format, with one rank throughout and a scale of 1."""
    rank = max(len(a) for a, _ in lora.values())
    tensors = {}
    for name, (a, b) in lora.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = F.pad(a, (0, 0, 0, rank - len(a)))
        tensors[f"base_model.model.{name}.lora_B.weight"] = F.pad(b, (0, rank - len(a)))
    targets = sorted({name.rpartition(".")[2] for name in lora})
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    folder.mkdir()
    save_file(
        {key: value.contiguous() for key, value in tensors.items()}, folder / _TENSOR_FILES[0]
    )
    (folder / _CONFIG_FILE).write_text(json.dumps(settings))


def _read_settings(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise ModelFolderError(f"There is no file {file}.")
    try:
        settings = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelFolderError(f"{file} is not JSON.") from error
    if not isinstance(settings, dict) or settings.get("peft_type") != "LORA":
        raise ModelFolderError(f"{file} does not describe a LoRA adapter.")
    if not isinstance(settings.get("lora_alpha"), int | float):
        raise ModelFolderError(f"{file} lacks a number for lora_alpha.")
    for name in _VARIANTS:
        if settings.get(name):
            raise ModelFolderError(f"{file} sets {name}, and only plain LoRA is supported.")
    if str(start := settings.get("init_lora_weights")).startswith(_BASE_CHANGING):
        raise ModelFolderError(
            f"{file} was initialised by {start}, which changes the base weights: have PEFT "
            "convert it to a plain LoRA."
        )
    return settings


def _read_pairs(file: Path, config: LmConfig) -> Lora:
    shapes = layer_shapes(config)
    halves: dict[tuple[int, str], dict[str, Tensor]] = {}
    for key, tensor in read_tensors(file).items():
        match = _KEY.fullmatch(key)
        if not match or int(match[1]) >= config.num_layers or f"{match[2]}.weight" not in shapes:
            raise ModelFolderError(
                f"{file} holds {key}, but an adapter may change only the attention and MLP "
                f"projections of the {config.num_layers} layers. Merge it, and load the weights."
            )
        halves.setdefault((int(match[1]), match[2]), {})[match[3]] = tensor.float()
    if not halves:
        raise ModelFolderError(f"{file} holds no tensors.")
    pairs = {}
    for (layer, part), pair in halves.items():
        name = f"model.layers.{layer}.{part}"
        outputs, inputs = shapes[f"{part}.weight"]
        found = {half: list(tensor.shape) for half, tensor in pair.items()}
        rank = (found.get("A") or [0])[0]
        if not rank or found != {"A": [rank, inputs], "B": [outputs, rank]}:
            raise ModelFolderError(
                f"In {file}, {name} has the shapes {found}, but this model calls for "
                f"A [rank, {inputs}] and B [{outputs}, rank]."
            )
        pairs[name] = pair["A"], pair["B"]
    return pairs
