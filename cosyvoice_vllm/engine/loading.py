"""Builds each stage from a model folder."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cosyvoice_vllm.acoustic.batching import AcousticSpec
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.acoustic.remote import RemoteModel
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.core.system_prompt import SYSTEM_PROMPT
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from cosyvoice_vllm.lm.vllm_backend.arguments import setting_arguments
from cosyvoice_vllm.lm.vllm_backend.backend import VllmBackend
from cosyvoice_vllm.text import Tokenizer
from cosyvoice_vllm.voices import MelSettings, VoiceLibrary
from cosyvoice_vllm.voices.limits import MAX_PROMPT_TOKENS
from cosyvoice_vllm.voices.spk2info import Origin


def load_tokenizer(folder: ModelFolder) -> Tokenizer:
    tokenizer = Tokenizer(folder.tokenizer_path, extended=folder.family.has_extended_text)
    if tokenizer.size > (num_text := folder.config.lm.vocabulary.num_text):
        raise ModelFolderError(
            f"With {folder.family.name}'s tags, {folder.tokenizer_path / 'vocab.json'} has "
            f"{tokenizer.size} tokens, and the config.json beside it allows {num_text}."
        )
    return tokenizer


def load_backend(folder: ModelFolder, hardware: Hardware, settings: Settings) -> Backend:
    if hardware.backend == "torch":
        return TorchBackend(folder, hardware.device, hardware.lm_dtype)
    return VllmBackend(
        folder,
        hardware.device,
        hardware.lm_dtype,
        hardware.lm_cache_bytes(folder.config.lm),
        hardware.lm_threads,
        setting_arguments(settings, not hardware.has_vllms_worker),
        settings.quantization,
    )


def load_acoustic(folder: ModelFolder, hardware: Hardware) -> AcousticModel:
    """Not yet started."""
    return AcousticModel(
        folder,
        hardware.device,
        hardware.acoustic_dtype,
        _max_blocks(folder),
        hardware.vocoder_dtype,
    )


def load_acoustic_beside(
    backend: Backend, loop: LoopThread, folder: ModelFolder, hardware: Hardware
) -> RemoteModel:
    """The same in the process of a vLLM backend."""
    assert isinstance(backend, VllmBackend)

    def start_thread(function: Callable[[str], None], argument: str) -> None:
        loop.run(backend.start_thread(function, argument))

    dtype = hardware.acoustic_dtype
    return RemoteModel(
        start_thread, folder, hardware.device, dtype, _max_blocks(folder), hardware.vocoder_dtype
    )


def load_voices(
    folder: ModelFolder, voice_dir: Path | None, use_cuda: bool = False
) -> VoiceLibrary:
    return VoiceLibrary(
        folder.path,
        clip_models=folder.family.clip_models,
        mel=MelSettings(**folder.config.prompt_mel),
        embedding_size=folder.config.flow.embedding_size,
        num_speech_tokens=folder.config.lm.vocabulary.num_speech,
        voice_dir=voice_dir,
        use_cuda=use_cuda,
        origin=_origin(folder),
        has_system_prompt=folder.family.has_system_prompt,
    )


def count_pages(folder: ModelFolder, hardware: Hardware, spec: AcousticSpec) -> int:
    """What the budget leaves for the flow cache."""
    onnx = clip_model_bytes(folder)
    return hardware.num_pages(folder.config.lm, spec.weight_bytes, spec.page_bytes, onnx)


def clip_model_bytes(folder: ModelFolder) -> int:
    files = (folder.path / name for name in folder.family.clip_models)
    return sum(file.stat().st_size for file in files if file.exists())


def _origin(folder: ModelFolder) -> Origin:
    """Upstream saves nothing about the model with a voice.

    But it cannot use one with CosyVoice3 unless the transcript begins with a system prompt. Under
    CosyVoice2, the delimiter only ever ends an instruction.
    """
    tokenizer = cache(partial(load_tokenizer, folder))

    def has_system_prompt(voice: Voice) -> bool:
        ids = list(voice.transcript_ids) or tokenizer().encode(voice.transcript, control=True)
        end = tokenizer().end_of_prompt_id
        usual = tokenizer().encode(SYSTEM_PROMPT)
        return end in ids[:-1] or (end in ids and ids[: len(usual)] == usual)

    family = folder.family
    return (
        Origin(family.name, has_system_prompt) if family.has_system_prompt else Origin(family.name)
    )


def _max_blocks(folder: ModelFolder) -> int:
    return math.ceil((MAX_PROMPT_TOKENS + MAX_SEGMENT_TOKENS) / folder.config.flow.block_tokens)
