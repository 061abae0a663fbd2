"""What `cosyvoice-serve --check` says: whether an engine could start, and what it could serve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import ModelFolder, is_repository_id, open_folder
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.settings import DEFAULT_FLOW_STEPS, Settings
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.hardware import GIB, Hardware, choose_hardware
from cosyvoice_vllm.engine.health.machine import Finding, examine_machine
from cosyvoice_vllm.lm.backend import MAX_REQUESTS
from cosyvoice_vllm.scheduler.admission import PAGES_PER_STREAM
from cosyvoice_vllm.voices import VoiceStore

_VOICE_PAGES = 3  # that the streams of one voice share, for a clip of 4 s


def diagnose(settings: Settings) -> Iterator[Finding]:
    """Examine the machine, the settings, the model and the voices, without downloading anything."""
    yield from (machine := examine_machine(settings.device))
    if any(finding.is_fault and finding.subject == "GPU" for finding in machine):
        return
    subject = "Engine"
    name = str(settings.model_dir)
    try:
        hardware = choose_hardware(settings)
        budget = f"a memory budget of {hardware.memory_bytes / GIB:.1f} GiB"
        yield Finding(subject, f"{hardware.backend} on {hardware.device.type}, with {budget}")

        subject = "Model"
        if is_repository_id(name) and not Path(name).exists():
            footprint = official_footprint(name, settings.flow_steps)
            yield Finding(subject, f"{name} is not a local folder, so it comes from Hugging Face")
        else:
            folder = open_folder(name, settings.llm_file)
            footprint = measure_footprint(folder, hardware)
            yield Finding(subject, f"{folder.family.name}, in {folder.path}")

        if settings.voice_dir is not None:
            subject = "Voices"
            store = VoiceStore(Path(settings.voice_dir))
            yield Finding(subject, f"{len(store.list())} stored in {store.folder}")

        subject = "Live streams"
        if settings.tokens_only:
            return
        if footprint is None:
            yield Finding(subject, "not known; download the model, and give its folder")
        else:
            yield Finding(subject, f"the memory allows about {footprint.num_streams(hardware)}")
    except CosyVoiceError as error:
        yield Finding(subject, str(error), is_fault=True)


@dataclass(frozen=True)
class Footprint:
    """The sizes of a model's parts in bytes, with the flow and the vocoder in float32."""

    lm: LmConfig
    weight_bytes: int  # of the flow and the vocoder
    page_bytes: int
    clip_bytes: int  # of the ONNX models

    def num_streams(self, hardware: Hardware) -> int:
        """How many live streams the memory allows. Too small a budget is an error."""
        weight_bytes, page_bytes = (
            size * hardware.acoustic_dtype.itemsize // torch.float32.itemsize
            for size in (self.weight_bytes, self.page_bytes)
        )
        num_pages = hardware.num_pages(self.lm, weight_bytes, page_bytes, self.clip_bytes)
        return max(1, min((num_pages - _VOICE_PAGES) // PAGES_PER_STREAM, MAX_REQUESTS))


# CosyVoice3's has 197 more outputs, which take under 1 MB.
_OFFICIAL_LM = LmConfig(
    vocabulary=COSYVOICE2.vocabulary(6561, 151_936),
    sampling=SamplingConfig(0.8, 25, window=10, min_repeats=1, num_speech=6561, eos=6561),
    mix_ratio=(5, 15),
    width=896,
    mlp_width=4864,
    num_layers=24,
    num_heads=14,
    num_kv_heads=2,
    norm_eps=1e-6,
    rope_base=1e6,
)
_OFFICIAL = {
    COSYVOICE2.repository.lower(): Footprint(_OFFICIAL_LM, 533_965_821, 232_138_752, 524_386_396),
    COSYVOICE3.repository.lower(): Footprint(_OFFICIAL_LM, 1_412_318_770, 185_147_392, 997_754_926),
}


def official_footprint(repository: str, flow_steps: int = DEFAULT_FLOW_STEPS) -> Footprint | None:
    """The footprint of an official model at its pinned revision, or None for any other."""
    footprint = _OFFICIAL.get(repository.lower())
    if footprint is None:
        return None
    # All of a page but the encoder's small part belongs to the solver's steps.
    return replace(footprint, page_bytes=footprint.page_bytes * flow_steps // DEFAULT_FLOW_STEPS)


def measure_footprint(folder: ModelFolder, hardware: Hardware) -> Footprint:
    """The footprint of a local model. It loads the flow and the vocoder, on the CPU."""
    on_cpu = replace(
        hardware, device=torch.device("cpu"), acoustic_dtype=torch.float32, vocoder_dtype=None
    )
    spec = loading.load_acoustic(folder, on_cpu).spec
    clip_bytes = loading.clip_model_bytes(folder)
    return Footprint(folder.config.lm, spec.weight_bytes, spec.page_bytes, clip_bytes)
