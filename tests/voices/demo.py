"""The demo model as the voice tests use it."""

import io
import shutil

import torch

from cosyvoice_vllm.checkpoint.prompt_format import PromptFormat
from cosyvoice_vllm.voices import MelSettings, VoiceLibrary
from cosyvoice_vllm.voices.spk2info import Origin
from tests.paths import DEMO

NAMES = ("slt", "rms", "awb")
ONNX_FILES = ("speech_tokenizer_v2.onnx", "campplus.onnx")


def library(voice_dir=None, model_dir=DEMO, **settings):
    defaults = {
        "mel": MelSettings(),
        "embedding_size": 192,
        "num_speech_tokens": 6561,
        "origin": Origin("CosyVoice2", lambda voice: True),
        "prompt_format": PromptFormat(),
    }
    return VoiceLibrary(
        model_dir, voice_dir=voice_dir, clip_models=ONNX_FILES, **defaults | settings
    )


def prompt_files(name="slt"):
    """A clip's bytes and its transcript."""
    stem = DEMO / "prompts" / name
    return stem.with_suffix(".wav").read_bytes(), stem.with_suffix(".txt").read_text().strip()


def partial_model(folder, files):
    folder.mkdir()
    for name in files:
        shutil.copy(DEMO / name, folder)
    return folder


def saved(entries, **options):
    buffer = io.BytesIO()
    torch.save(entries, buffer, **options)
    return buffer.getvalue()


def speaker(value=1.0):
    return {"embedding": torch.full((1, 192), value)}
