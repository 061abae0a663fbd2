"""The voice of a model folder that has none of its own. NOTICE credits the clip."""

import io
import wave
from importlib import resources

from cosyvoice_vllm.audio import Clip, from_pcm
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.voices.margins import with_margins

DEFAULT_NAME = "default"


def default_clip() -> tuple[Clip, str]:
    """The clip and its transcript. Read without PyAV, which a minimal server may lack."""
    folder = resources.files("cosyvoice_vllm.voices") / "data"
    with wave.open(io.BytesIO((folder / "default.wav").read_bytes())) as file:
        samples = from_pcm(file.readframes(file.getnframes()), Encoding.PCM_S16)
        clip = Clip(samples, file.getframerate())
    return with_margins(clip), (folder / "default.txt").read_text(encoding="utf-8").strip()
