"""Writes a seeded model folder, with a small tokenizer and two synthetic voices."""

import json
import logging
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel

from cosyvoice_vllm.checkpoint.cache import cached_folder
from cosyvoice_vllm.checkpoint.config import QWEN_FOLDER
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3, FAMILIES, Family
from cosyvoice_vllm.checkpoint.prompt_format import SYSTEM_PROMPT
from cosyvoice_vllm.tools.seeded import cosyvoice3, weights
from cosyvoice_vllm.tools.seeded.words import FIRST_WORD, WORDS
from cosyvoice_vllm.voices.spk2info import MODELS_KEY

# Speech tokens and transcript tokens of each voice. The first is the default.
VOICES = {"short": (87, 15), "long": (250, 43)}

_log = logging.getLogger(__name__)
# Change a name whenever that folder's content changes.
_NAMES = {COSYVOICE2: "seeded-1", COSYVOICE3: "seeded-cosyvoice3-2"}
_QWEN = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
}
_NUM_SPARE_IDS = 293  # that Qwen2 has after its ordinary tokens
_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"  # as byte-level BPE writes it


def seeded_folder(model: str = "cosyvoice2") -> Path:
    """Return the model's folder, of 2.6 or 3.4 GB, made once in the cache. It takes no clips."""
    (family,) = (family for family in FAMILIES if family.name.lower() == model)
    files = [family.yaml_file, *(f"{part}.pt" for part in weights.PARTS)]
    return cached_folder(_NAMES[family], partial(_write, family), files)


def write_settings(folder: Path, family: Family, qwen: Mapping[str, float] = _QWEN) -> None:
    """Write all of a model folder but its weights."""
    shutil.copyfile(Path(__file__).parent / family.yaml_file, folder / family.yaml_file)
    _write_tokenizer(folder / QWEN_FOLDER, family, int(qwen["vocab_size"]))
    (folder / QWEN_FOLDER / "config.json").write_text(json.dumps(qwen))
    torch.save(
        {name: synthetic_voice(name, *sizes) for name, sizes in VOICES.items()},
        folder / "spk2info.pt",
    )


def write_cosyvoice3_weights(folder: Path, sizes: cosyvoice3.Sizes) -> None:
    """Write the weights that fit the settings in the folder."""
    for part, shapes in cosyvoice3.shapes(COSYVOICE3.read_config(folder), sizes).items():
        torch.save(weights.state_dict(shapes, is_third=True), folder / f"{part}.pt")


def _write(family: Family, folder: Path) -> None:
    _log.info("Building the seeded %s, once, in %s", family.name, folder.parent)
    write_settings(folder, family)
    if family == COSYVOICE3:
        write_cosyvoice3_weights(folder, cosyvoice3.Sizes())
        return
    for part in weights.PARTS:
        torch.save(weights.state_dict(weights.cosyvoice2_shapes(part)), folder / f"{part}.pt")


def _write_tokenizer(folder: Path, family: Family, num_text: int) -> None:
    words = [*(_SPACE + word for word in WORDS), FIRST_WORD]
    has_system_prompt = bool(family.prompt_format.system_prompt)
    if has_system_prompt:  # which then has as many tokens as in the official vocabulary
        first, *others = SYSTEM_PROMPT.removesuffix(".").split()
        words += [first, *(_SPACE + word for word in others)]
    merges = {
        word[: end + 1]: f"{word[:end]} {word[end]}"
        for word in words
        for end in range(1, len(word))
    }
    vocabulary = {
        token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), *merges])
    }
    # CosyVoice3's goldens hold the delimiter's id, so its special tokens get their official ones.
    first_special = num_text - _NUM_SPARE_IDS if has_system_prompt else len(vocabulary)
    special = {
        first_special + index: {"content": f"<|{name}|>", "special": True}
        for index, name in enumerate(("endoftext", "im_start", "im_end"))
    }
    folder.mkdir()
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges.values(), ""]), "utf-8")
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": special}))


def synthetic_voice(name: str, num_tokens: int, num_text_tokens: int) -> dict[str, Any]:
    """An entry of spk2info.pt that depends on its arguments alone, and suits any model as well."""

    def ids(what: str, count: int, limit: int) -> torch.Tensor:
        uniform = weights.noise(f"{name}.{what}", [1, count]) / np.sqrt(12) + 0.5
        return torch.from_numpy((uniform * limit).astype(np.int32))

    tokens = ids("tokens", num_tokens, weights.NUM_SPEECH)
    embedding = torch.from_numpy(weights.noise(f"{name}.embedding", [1, 192]))
    mel = torch.from_numpy(weights.noise(f"{name}.mel", [1, 2 * num_tokens, 80])) * 2 - 5
    return {
        "prompt_text": ids("text", num_text_tokens, 256),
        "llm_prompt_speech_token": tokens,
        "flow_prompt_speech_token": tokens,
        "prompt_speech_feat": mel,
        "llm_embedding": embedding,
        "flow_embedding": embedding,
        MODELS_KEY: [family.name for family in FAMILIES],
    }
