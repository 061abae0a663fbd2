"""The voice of a model folder that has none of its own. NOTICE credits the clip."""

import io
from importlib import resources

import soundfile

from cosyvoice_vllm.audio import Clip
from cosyvoice_vllm.voices.margins import with_margins

DEFAULT_NAME = "default"


def default_clip() -> tuple[Clip, str]:
    """The clip and its transcript. Read without PyAV, which a minimal server may lack."""
    folder = resources.files("cosyvoice_vllm.voices") / "data"
    clip = Clip(*soundfile.read(io.BytesIO((folder / "default.wav").read_bytes()), dtype="float32"))
    return with_margins(clip), (folder / "default.txt").read_text(encoding="utf-8").strip()
