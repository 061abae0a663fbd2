"""The demo model as the voice tests use it."""

import io
import shutil
from dataclasses import asdict, replace

import torch

from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.voices import MelSettings, VoiceLibrary
from tests.paths import DEMO

NAMES = ("slt", "rms", "awb")
ONNX_FILES = ("speech_tokenizer_v2.onnx", "campplus.onnx")


def library(
    voice_dir=None,
    model_dir=DEMO,
    mel=MelSettings(),  # noqa: B008
    use_cuda=False,
    embedding_size=192,
    num_speech_tokens=6561,
):
    folder = open_folder(DEMO)
    flow = replace(folder.config.flow, embedding_size=embedding_size)
    vocabulary = replace(folder.config.lm.vocabulary, num_speech=num_speech_tokens)
    lm = replace(folder.config.lm, vocabulary=vocabulary)
    config = replace(folder.config, prompt_mel=asdict(mel), flow=flow, lm=lm)
    folder = replace(folder, path=model_dir, config=config)
    return VoiceLibrary(folder, lambda voice: True, voice_dir, use_cuda)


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
