"""The voices that serve a model folder with no default of its own. NOTICE credits the clips."""

import io
from importlib import resources

import soundfile

from cosyvoice_vllm.audio import Clip
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.voices.margins import with_margins

DEFAULT_NAME = "default"
BUNDLED_NAMES = (DEFAULT_NAME, "british", "male")


def bundled_clip(name: str) -> tuple[Clip, str]:
    """Return a voice's clip and transcript. It needs no PyAV, which a minimal server may lack."""
    folder = resources.files("cosyvoice_vllm.voices") / "data"
    file = io.BytesIO((folder / f"{name}.wav").read_bytes())
    samples, sample_rate = soundfile.read(file, dtype="float32")
    transcript = (folder / f"{name}.txt").read_text(encoding="utf-8").strip()
    return with_margins(Clip(samples, sample_rate)), transcript


def describe_bundled(name: str) -> VoiceInfo:
    clip, transcript = bundled_clip(name)
    return VoiceInfo(name, "package", transcript, clip.seconds, is_default=name == DEFAULT_NAME)
