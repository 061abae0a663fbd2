"""Writes the seeded model folder, with a small tokenizer and two synthetic voices."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel

from cosyvoice_vllm.checkpoint.cache import cached_folder
from cosyvoice_vllm.checkpoint.config import QWEN_FOLDER
from cosyvoice_vllm.checkpoint.cosyvoice2 import YAML_FILE
from cosyvoice_vllm.tools.seeded import weights
from cosyvoice_vllm.tools.seeded.words import FIRST_WORD, WORDS

# Speech tokens and transcript tokens of each voice. The first is the default.
VOICES = {"short": (87, 15), "long": (250, 43)}

_log = logging.getLogger(__name__)
_NAME = "seeded-1"  # change it whenever the content changes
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
_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"  # as byte-level BPE writes it


def seeded_folder() -> Path:
    """2.6 GB, made once in the cache. It has no ONNX models, so it takes no reference clips."""
    return cached_folder(_NAME, _write, [YAML_FILE, *(f"{part}.pt" for part in weights.PARTS)])


def _write(folder: Path) -> None:
    _log.info("Building the seeded model, once, in %s", folder.parent)
    shutil.copyfile(Path(__file__).parent / YAML_FILE, folder / YAML_FILE)
    _write_tokenizer(folder / QWEN_FOLDER)
    torch.save(
        {name: synthetic_voice(name, *sizes) for name, sizes in VOICES.items()},
        folder / "spk2info.pt",
    )
    for part in weights.PARTS:
        torch.save(weights.state_dict(part), folder / f"{part}.pt")


def _write_tokenizer(folder: Path) -> None:
    words = [*(_SPACE + word for word in WORDS), FIRST_WORD]
    merges = {
        word[: end + 1]: f"{word[:end]} {word[end]}"
        for word in words
        for end in range(1, len(word))
    }
    vocabulary = {
        token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), *merges])
    }
    special = {
        len(vocabulary) + index: {"content": f"<|{name}|>", "special": True}
        for index, name in enumerate(("endoftext", "im_start", "im_end"))
    }
    folder.mkdir()
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges.values(), ""]), "utf-8")
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": special}))
    (folder / "config.json").write_text(json.dumps(_QWEN))


def synthetic_voice(name: str, num_tokens: int, num_text_tokens: int) -> dict[str, torch.Tensor]:
    """An entry of spk2info.pt that depends on its arguments alone."""

    def ids(what: str, count: int, limit: int) -> torch.Tensor:
        uniform = weights.noise(f"{name}.{what}", [1, count]) / np.sqrt(12) + 0.5
        return torch.from_numpy((uniform * limit).astype(np.int32))

    tokens = ids("tokens", num_tokens, weights.EOS)
    embedding = torch.from_numpy(weights.noise(f"{name}.embedding", [1, 192]))
    mel = torch.from_numpy(weights.noise(f"{name}.mel", [1, 2 * num_tokens, 80])) * 2 - 5
    return {
        "prompt_text": ids("text", num_text_tokens, 256),
        "llm_prompt_speech_token": tokens,
        "flow_prompt_speech_token": tokens,
        "prompt_speech_feat": mel,
        "llm_embedding": embedding,
        "flow_embedding": embedding,
    }
