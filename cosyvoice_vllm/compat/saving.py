"""Adds voices to a model's spk2info.pt, in the form that CosyVoice writes and reads."""

import io
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import VoiceStoreError
from cosyvoice_vllm.core.files import write_atomically
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.loading import load_tokenizer
from cosyvoice_vllm.engine.request.prompts import lm_prompt
from cosyvoice_vllm.voices.spk2info import MODELS_KEY


def save_voices(folder: ModelFolder, voices: Mapping[str, Voice]) -> None:
    """Write voices to the folder's spk2info.pt, whose other entries stay as they are."""
    path = folder.path / "spk2info.pt"
    tokenizer = load_tokenizer(folder)
    form = folder.family.prompt_format
    try:
        entries = torch.load(path, map_location="cpu", weights_only=True) if path.exists() else {}
        for name, voice in voices.items():
            mode = Mode.ZERO_SHOT if voice.has_transcript else Mode.CROSS_LINGUAL
            prompt = lm_prompt(mode, voice, Options(), tokenizer, form)
            entry = _entry(voice, (*prompt.instruction, *prompt.transcript))
            if "embedding" in entries.get(name, {}):  # a speaker stays one, and so does the default
                entry["embedding"] = entry["flow_embedding"]
            entries[name] = entry
            if form.system_prompt:
                entries[name][MODELS_KEY] = [folder.family.name]
        torch.save(entries, file := io.BytesIO())
        write_atomically(path, file.getvalue())
    except OSError as error:
        raise VoiceStoreError(f"{path} cannot be written: {error.strerror}.") from error


def _entry(voice: Voice, transcript: Sequence[int]) -> dict[str, Tensor]:
    tokens = torch.tensor(voice.tokens)[None]
    embedding = torch.tensor(voice.embedding)[None]
    rows = {
        "prompt_text": torch.tensor([transcript], dtype=torch.int32),
        "llm_prompt_speech_token": tokens,
        "flow_prompt_speech_token": tokens,
        "prompt_speech_feat": torch.tensor(voice.mel)[None],
    }
    lengths = {
        f"{key}_len": torch.tensor([row.shape[1]], dtype=torch.int32) for key, row in rows.items()
    }
    return {**rows, **lengths, "llm_embedding": embedding, "flow_embedding": embedding}
