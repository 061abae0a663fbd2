"""A fast, exact streaming server for CosyVoice text-to-speech.

The names here and in the subpackages `client`, `cluster` and `compat` are the public API. Every
other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cosyvoice_vllm.api.calls import AsyncSpeechStream, SpeechStream
from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import (
    AuthenticationError,
    ConfigurationError,
    CosyVoiceError,
    DeadlineExceededError,
    EngineError,
    InvalidRequestError,
    ModelFolderError,
    NothingToSpeakError,
    OverloadedError,
    PermissionDeniedError,
    UnavailableError,
    VoiceExistsError,
    VoiceNotFoundError,
    VoiceStoreError,
)
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    ConversationEvent,
    Event,
    Failed,
    Finished,
    FinishReason,
    PartialSegment,
    Segment,
    SpeechTokens,
    Timings,
    Word,
    WordTimes,
)
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.info import EngineInfo, VoiceInfo
from cosyvoice_vllm.core.options import Interleaving, Mode, Output, Priority
from cosyvoice_vllm.core.rollout import Rollout, Sample

if TYPE_CHECKING:
    from cosyvoice_vllm.compat import AutoModel as AutoModel
    from cosyvoice_vllm.compat import CosyVoice2 as CosyVoice2
    from cosyvoice_vllm.compat import CosyVoice3 as CosyVoice3
    from cosyvoice_vllm.compat import VllmQwen2LM as VllmQwen2LM
    from cosyvoice_vllm.engine.synthesizer import Synthesizer as Synthesizer

# These load on first use. `__all__` leaves them out, so that `import *` works on a base install.
_LAZY = {
    "AutoModel": "compat",
    "CosyVoice2": "compat",
    "CosyVoice3": "compat",
    "Synthesizer": "engine.synthesizer",
    "VllmQwen2LM": "compat",
}

__all__ = [
    "AsyncSpeechStream",
    "AudioChunk",
    "AuthenticationError",
    "Cancelled",
    "ConfigurationError",
    "ConversationEvent",
    "CosyVoiceError",
    "DeadlineExceededError",
    "Encoding",
    "EngineError",
    "EngineInfo",
    "Event",
    "Failed",
    "FinishReason",
    "Finished",
    "Interleaving",
    "InvalidRequestError",
    "Mode",
    "ModelFolderError",
    "NothingToSpeakError",
    "Output",
    "OverloadedError",
    "PartialSegment",
    "PermissionDeniedError",
    "Priority",
    "Rollout",
    "Sample",
    "Segment",
    "Speech",
    "SpeechStream",
    "SpeechTokens",
    "Timings",
    "UnavailableError",
    "VoiceExistsError",
    "VoiceInfo",
    "VoiceNotFoundError",
    "VoiceStoreError",
    "Word",
    "WordTimes",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_server():
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
