"""How much memory a model takes, told without downloading it or loading its LM."""

from dataclasses import dataclass, replace

import torch

from cosyvoice_vllm.checkpoint import cosyvoice2
from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.settings import DEFAULT_FLOW_STEPS
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.lm.backend import MAX_REQUESTS
from cosyvoice_vllm.scheduler.admission import PAGES_PER_STREAM

_VOICE_PAGES = 3  # that the streams of one voice share, for a clip of 4 s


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
    vocabulary=cosyvoice2.vocabulary(num_speech=6561, num_text=151_936),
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
