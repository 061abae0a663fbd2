"""What a model requires of a voice's arrays, wherever they come from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.voice import Voice

TOKENS_PER_SECOND = 25
FRAMES_PER_TOKEN = 2
# Interleaving needs a text token for every 3 of the prompt's, of which a transcript gives under
# half. Beyond this length, the rest is more than a segment holds.
LONG_PROMPT_SECONDS = 15
MAX_PROMPT_SECONDS = 30
MAX_PROMPT_TOKENS = 765  # with the margins that a clip of that length gets

# Tells whether a prompt has this family's speech tokens, for a spk2info entry that does not say.
IsOwn = Callable[[Voice], bool]


class VoiceLimits:
    """What one model requires of a voice.

    Its methods raise ValueError. The caller knows whose fault that is, and says so.
    """

    def __init__(self, folder: ModelFolder, is_own: IsOwn) -> None:
        self.family = folder.family.name
        self.embedding_size = folder.config.flow.embedding_size
        self.num_speech_tokens = folder.config.lm.vocabulary.num_speech
        self.num_mels = folder.config.prompt_mel["num_mels"]
        self.is_own = is_own

    def checked(self, voice: Voice) -> Voice:
        """Return a read-only copy of a voice, its tokens and frames cut to the same duration."""
        embedding = voice.embedding
        mel = voice.mel
        if embedding.shape != (self.embedding_size,):
            raise ValueError(
                f"the speaker embedding has shape {list(embedding.shape)}, "
                f"not [{self.embedding_size}]"
            )
        if mel.ndim != 2 or mel.shape[1] != self.num_mels:
            raise ValueError(f"the mel has shape {list(mel.shape)}, not [frames, {self.num_mels}]")
        tokens = self.checked_tokens(voice.tokens)
        length = min(len(tokens), len(mel) // FRAMES_PER_TOKEN)
        embedding = _floats(embedding, "speaker embedding")
        mel = _floats(mel[: FRAMES_PER_TOKEN * length], "mel")
        return replace(voice, embedding=embedding, tokens=tokens[:length], mel=mel)

    def checked_tokens(self, tokens: NDArray) -> NDArray[np.int32]:
        """Return a read-only copy of speech tokens."""
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
            raise ValueError("the speech tokens are not a row of integers")
        if len(tokens) and not 0 <= int(tokens.min()) <= int(tokens.max()) < self.num_speech_tokens:
            raise ValueError(f"a speech token is outside 0 to {self.num_speech_tokens - 1}")
        return _read_only(tokens.astype(np.int32))


def _floats(array: NDArray, what: str) -> NDArray[np.float32]:
    if array.dtype.kind != "f":
        raise ValueError(f"the {what} is not floating-point")
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.array(array, np.float32, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"the {what} has NaN or infinite values")
    return _read_only(array)


def _read_only(array: NDArray) -> NDArray:
    """Freeze an array, since concurrent requests share a voice."""
    array.flags.writeable = False
    return array
