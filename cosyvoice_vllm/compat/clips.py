"""The forms in which CosyVoice's callers give a clip, as the audio file that the engine takes."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from cosyvoice_vllm.audio.pcm import MAX_RATE, MIN_RATE
from cosyvoice_vllm.core.errors import InvalidRequestError

PROMPT_RATE = 16000  # of bare samples

Recording = str | os.PathLike[str] | BinaryIO | torch.Tensor | NDArray[Any]


def clip_of(recording: Recording) -> bytes:
    """Return an audio file's bytes, from a path, an open file, or [1, samples] at 16 kHz."""
    if isinstance(recording, str | os.PathLike):
        try:
            return Path(recording).read_bytes()
        except OSError as error:
            raise InvalidRequestError(f"The clip {recording!r} cannot be read: {error}.") from error
    if isinstance(recording, torch.Tensor | np.ndarray):
        samples = torch.as_tensor(recording).detach().squeeze()
        if samples.ndim != 1 or not samples.is_floating_point():
            raise InvalidRequestError(
                f"A clip must be floats of shape [1, samples], not {samples.dtype} of shape "
                f"{list(recording.shape)}."
            )
        return clip_of_samples(samples.float().cpu().numpy(), PROMPT_RATE)
    if not hasattr(recording, "read"):
        raise InvalidRequestError(
            f"A clip must be a path, an open file or a tensor, not {type(recording).__name__}."
        )
    if recording.seekable():  # callers pass the same file again for the next text
        recording.seek(0)
    return recording.read()


def clip_of_samples(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    """Write a WAV file of floats. libsndfile would add the time of day, and defeat the cache."""
    if not MIN_RATE <= sample_rate <= MAX_RATE:
        raise InvalidRequestError(
            f"A clip's sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, not {sample_rate}."
        )
    if not len(samples):
        raise InvalidRequestError("The clip is empty.")
    data = samples.astype("<f4").tobytes()
    layout = struct.pack("<HHIIHH", 3, 1, sample_rate, 4 * sample_rate, 4, 32)
    return _chunk(b"RIFF", b"WAVE" + _chunk(b"fmt ", layout) + _chunk(b"data", data))


def _chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content
