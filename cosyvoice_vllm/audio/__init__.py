"""Reading clips and encoding replies. PyAV is loaded only by what needs it, and torch never."""

from cosyvoice_vllm.audio.clips.clip import Clip, read_clip
from cosyvoice_vllm.audio.output.encoder import Encoder, default_rate
from cosyvoice_vllm.audio.output.headers import complete_file, wav_file
from cosyvoice_vllm.audio.pcm import Samples, from_pcm, to_pcm
from cosyvoice_vllm.audio.resampling import resample

__all__ = [
    "Clip",
    "Encoder",
    "Samples",
    "complete_file",
    "default_rate",
    "from_pcm",
    "read_clip",
    "resample",
    "to_pcm",
    "wav_file",
]
