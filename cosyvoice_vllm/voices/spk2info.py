"""Reads spk2info.pt, in each of the three forms that CosyVoice and its servers write."""

import io
import zipfile
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.voices import names
from cosyvoice_vllm.voices.limits import (
    FRAMES_PER_TOKEN,
    MAX_PROMPT_SECONDS,
    MAX_PROMPT_TOKENS,
    VoiceLimits,
)
from cosyvoice_vllm.voices.store import MAX_STORED_VOICES
from cosyvoice_vllm.voices.transcript import NO_TRANSCRIPT

# The flow's copy comes first: the LM takes no embedding, and the flow's tokens
# are the ones that belong to the mel.
_EMBEDDING = ("flow_embedding", "embedding", "llm_embedding")
_TOKENS = ("flow_prompt_speech_token", "speech_token", "llm_prompt_speech_token")
_MEL = ("prompt_speech_feat", "speech_feat")
_TEXT_IDS = ("prompt_text_token", "prompt_text")

# A list of the families that an entry's prompt is made for. Upstream's entries do not have it.
MODELS_KEY = "models"

_FIRST_FRAMES_PER_TOKEN = 22050 / 256 / 50  # CosyVoice 1's
_SPARE_FRAMES = 4  # by which an untrimmed prompt's mel and tokens may differ
_MAX_TEXT = 2000
# A small file can describe huge tensors, through compression, strides or sharing.
_MAX_TENSOR_VALUES = 1 << 20
_MAX_EXPANSION = 1 << 28
_MAX_PICKLE_BYTES = 1 << 24  # without the tensors; it is read in pure Python
_SPEAKER_ONLY = "only its speaker embedding is used"


class Spk2Info(NamedTuple):
    """The content of a spk2info.pt file, in the file's order."""

    voices: dict[str, Voice]
    # The entries with an `embedding`, which upstream's `inference_sft` can speak with. The clones
    # that its `save_spkinfo` adds have none.
    speakers: list[str]


def has_lost_prompt(voice: Voice) -> bool:
    return any(_SPEAKER_ONLY in warning for warning in voice.warnings)


def read_spk2info(data: bytes, limits: VoiceLimits) -> Spk2Info:
    """Read a file's voices, or raise ValueError with the reason.

    An entry with another generation's prompt becomes a speaker with a warning: all generations
    share the speaker model.
    """
    budget = 2 * len(data) + _MAX_EXPANSION
    entries = _unpickle(data, budget)
    if not isinstance(entries, dict):
        raise ValueError("it does not map names to voices")
    if len(entries) > MAX_STORED_VOICES:
        raise ValueError(f"it holds more than {MAX_STORED_VOICES:,} voices")
    voices = {}
    speakers = []
    for key, entry in entries.items():
        if not isinstance(key, str | int):
            raise ValueError("a voice's name is not text")
        name = names.checked(str(key))
        if name in voices:
            raise ValueError(f"two voices are named {name!r}")
        try:
            voices[name] = _read_entry(entry, limits)
        except ValueError as error:
            raise ValueError(f"in voice {name!r}, {error}") from error
        if "embedding" in entry:
            speakers.append(name)
        budget -= voices[name].mel.nbytes + voices[name].embedding.nbytes
        if budget < 0:
            raise ValueError("its voices are far larger than the file")
    return Spk2Info(voices, speakers)


def _unpickle(data: bytes, max_bytes: int) -> Any:
    import torch

    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > max_bytes:
                    raise ValueError("the archive unpacks to too much")
                pickles = (m for m in archive.infolist() if m.filename.lower().endswith(".pkl"))
                if sum(member.file_size for member in pickles) > _MAX_PICKLE_BYTES:
                    raise ValueError("the archive describes too much")
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError("it is damaged, or is not a PyTorch file of plain tensors") from error


def _read_entry(entry: Any, limits: VoiceLimits) -> Voice:
    if not isinstance(entry, dict):
        raise ValueError("the entry is not a dictionary")
    embedding = _array(entry, _EMBEDDING, rank=1)
    tokens = _array(entry, _TOKENS, rank=1)
    mel = _array(entry, _MEL, rank=2)
    if embedding is None:
        raise ValueError("there is no speaker embedding")
    no_mel = np.empty((0, limits.num_mels), np.float32)
    speaker = limits.checked(Voice(embedding, np.empty(0, np.int32), no_mel))
    if tokens is None and mel is None:
        return speaker
    if tokens is None or mel is None:
        raise ValueError("the prompt has only one of its speech tokens and its mel")
    if abs(len(mel) - FRAMES_PER_TOKEN * len(tokens)) > _SPARE_FRAMES:
        if abs(len(mel) - _FIRST_FRAMES_PER_TOKEN * len(tokens)) <= _SPARE_FRAMES:
            return _without_prompt(speaker, "was made by CosyVoice 1", limits)
        raise ValueError(
            f"the prompt has {len(mel)} mel frames for {len(tokens)} speech tokens, "
            f"where {limits.family} has {FRAMES_PER_TOKEN} for each"
        )
    voice = limits.checked(Voice(embedding, tokens, mel))
    if len(voice.tokens) > MAX_PROMPT_TOKENS:
        raise ValueError(f"the prompt is longer than the limit of {MAX_PROMPT_SECONDS} s")
    if not voice.has_prompt:
        return voice
    voice = _with_transcript(voice, entry)
    models = entry.get(MODELS_KEY)
    if limits.family in models if isinstance(models, list) else limits.is_own(voice):
        return voice
    return _without_prompt(speaker, "seems to be another generation's", limits)


def _without_prompt(speaker: Voice, cause: str, limits: VoiceLimits) -> Voice:
    warning = (
        f"its prompt {cause}, so {_SPEAKER_ONLY}; add the voice from its clip to clone it with "
        f"{limits.family}"
    )
    return replace(speaker, warnings=(warning,))


def _with_transcript(voice: Voice, entry: dict[Any, Any]) -> Voice:
    text = entry.get("prompt_text")
    if isinstance(text, str):
        if len(text) > _MAX_TEXT or text.encode(errors="replace").decode() != text:
            raise ValueError(f"the transcript is not valid text of at most {_MAX_TEXT} characters")
        if text.strip():
            return replace(voice, transcript=text)
        entry = {**entry, "prompt_text": None}
    ids = _array(entry, _TEXT_IDS, rank=1)
    if ids is None or not len(ids):
        return replace(voice, warnings=(NO_TRANSCRIPT,))
    if ids.dtype.kind not in "iu" or ids.min() < 0 or len(ids) > _MAX_TEXT:
        raise ValueError(f"the transcript is not a row of at most {_MAX_TEXT} text ids")
    return replace(voice, transcript_ids=tuple(ids.tolist()))


def _array(entry: dict[Any, Any], keys: tuple[str, ...], rank: int) -> NDArray | None:
    """The first of `keys` that the entry has, without its batch axis."""
    import torch

    key = next((key for key in keys if entry.get(key) is not None), None)
    if key is None:
        return None
    tensor = entry[key]
    if not isinstance(tensor, torch.Tensor) or tensor.numel() > _MAX_TENSOR_VALUES:
        raise ValueError(f"{key} is not a tensor of at most {_MAX_TENSOR_VALUES} values")
    try:
        array = (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{key} is not an ordinary dense tensor") from error
    if array.ndim == rank + 1 and len(array) == 1:
        array = array[0]
    if array.ndim != rank:
        raise ValueError(f"{key} has the unexpected shape {list(array.shape)}")
    return array
