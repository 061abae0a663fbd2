"""Builds each stage from a model folder."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from cosyvoice_vllm.acoustic.batching import AcousticSpec
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.cores import lm_share
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from cosyvoice_vllm.lm.vllm_backend.arguments import setting_arguments
from cosyvoice_vllm.lm.vllm_backend.backend import VllmBackend
from cosyvoice_vllm.text import Tokenizer
from cosyvoice_vllm.voices import VoiceLibrary
from cosyvoice_vllm.voices.limits import MAX_PROMPT_TOKENS


def load_tokenizer(folder: ModelFolder) -> Tokenizer:
    """Load the text tokenizer, and check it against the LM's vocabulary."""
    tokenizer = Tokenizer(folder.tokenizer_path, extended=folder.family.has_extended_text)
    num_text = folder.config.lm.vocabulary.num_text
    if tokenizer.size > num_text:
        raise ModelFolderError(
            f"With {folder.family.name}'s tags, {folder.tokenizer_path / 'vocab.json'} has "
            f"{tokenizer.size} tokens, and the config.json beside it allows {num_text}."
        )
    return tokenizer


def load_backend(folder: ModelFolder, hardware: Hardware, settings: Settings) -> Backend:
    """Load the LM. With vLLM, this blocks until its process is ready."""
    if hardware.backend == "torch":
        return TorchBackend(folder, hardware.device, hardware.lm_dtype, hardware.packed_dtype)
    return VllmBackend(
        folder,
        hardware.device,
        hardware.lm_dtype,
        hardware.lm_cache_bytes(folder.config.lm),
        lm_share(hardware),
        setting_arguments(settings, not hardware.has_vllms_worker, hardware.packed_dtype),
        settings.quantization,
    )


def load_acoustic(folder: ModelFolder, hardware: Hardware) -> AcousticModel:
    """Load the flow and the vocoder in this process. They still need their `start`."""
    return acoustic_loader(folder, hardware)()


def acoustic_loader(folder: ModelFolder, hardware: Hardware) -> Callable[[], AcousticModel]:
    """A function that loads them, which another process can run without importing the engine."""
    flow = replace(folder.config.flow, num_steps=hardware.flow_steps)
    return partial(
        AcousticModel,
        replace(folder, config=replace(folder.config, flow=flow)),
        hardware.device,
        hardware.acoustic_dtype,
        _max_blocks(folder),
        hardware.vocoder_dtype,
        plain=hardware.has_plain_ops,
    )


def load_voices(
    folder: ModelFolder, voice_dir: Path | None, use_cuda: bool = False
) -> VoiceLibrary:
    """Open the model's own voices and those stored in `voice_dir`."""
    tokenizer = cache(partial(load_tokenizer, folder))

    def is_own(voice: Voice) -> bool:
        """Tell by the transcript, since upstream saves nothing about the model with a voice."""
        ids = voice.transcript_ids or tokenizer().encode(voice.transcript, control=True)
        return folder.family.prompt_format.fits(ids, tokenizer())

    return VoiceLibrary(folder, is_own, voice_dir, use_cuda)


def count_pages(folder: ModelFolder, hardware: Hardware, spec: AcousticSpec) -> int:
    """How many pages of flow cache the memory budget leaves."""
    onnx = clip_model_bytes(folder)
    return hardware.num_pages(folder.config.lm, spec.weight_bytes, spec.page_bytes, onnx)


def clip_model_bytes(folder: ModelFolder) -> int:
    """The size of the ONNX models that prepare clips."""
    files = (folder.path / name for name in folder.family.clip_models)
    return sum(file.stat().st_size for file in files if file.exists())


def _max_blocks(folder: ModelFolder) -> int:
    return math.ceil((MAX_PROMPT_TOKENS + MAX_SEGMENT_TOKENS) / folder.config.flow.block_tokens)
