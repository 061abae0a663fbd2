"""Joins quantised Qwen2 layers with the tables and the head of llm.pt, for vLLM."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.lm_weights import cached_for_vllm, read_lm_weights
from cosyvoice_vllm.checkpoint.weights import read_tensors
from cosyvoice_vllm.core.errors import ModelFolderError

_FOLDER = "llm-awq"
_LAYERS, _NORM = "model.layers.", "model.norm.weight"


def convert_awq(folder: ModelFolder) -> Path:
    source = folder.path / _FOLDER
    if not (files := sorted(source.glob("*.safetensors"))):
        raise ModelFolderError(f"{source} holds no weights: make them with client/make_awq.py.")
    settings = _read_settings(source / "config.json")

    def join() -> dict[str, Tensor]:
        ours = read_lm_weights(folder)
        theirs = {name: value for file in files for name, value in read_tensors(file).items()}
        # Quantising leaves the last norm alone, and training does not.
        if _NORM not in theirs or not theirs[_NORM].equal(ours[_NORM].to(theirs[_NORM].dtype)):
            raise ModelFolderError(
                f"{source} was not made from this {folder.llm_file}: make it again."
            )
        return {
            **{name: value for name, value in ours.items() if not name.startswith(_LAYERS)},
            **{name: value for name, value in theirs.items() if name.startswith(_LAYERS)},
        }

    sources = [folder.llm_path, *files]
    return cached_for_vllm(folder, sources, join, quantization_config=settings)


def _read_settings(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())["quantization_config"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelFolderError(f"{file} is missing, or has no quantization_config.") from error
