"""What an engine says about itself and its voices."""

from dataclasses import dataclass

from cosyvoice_vllm.core.version import VERSION


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    model: str
    backend: str
    device: str
    lm_dtype: str
    acoustic_dtype: str
    sample_rate: int
    num_utterances: int  # open now
    num_lm_requests: int
    num_pages: int  # of the flow cache
    num_pages_in_use: int  # by open utterances and their voices
    version: str = VERSION  # of cosyvoice-vllm, where the engine runs
    vocoder_dtype: str = ""
    lm_worker: str = ""  # this and the arrangement are empty for the torch backend
    arrangement: str = ""
    has_plain_ops: bool = False  # the flow and the vocoder use none of our kernels or graphs
    clip_device: str = ""  # cuda or cpu; empty if the model takes no clips
    fallbacks: tuple[str, ...] = ()  # each safer choice that the start-up verification took


@dataclass(frozen=True)
class VoiceInfo:
    name: str
    source: str  # "model" (its spk2info.pt), "store" (the voice folder) or "package"
    transcript: str = ""  # also empty where only its text ids are known
    prompt_seconds: float = 0.0  # 0 for a speaker embedding
    is_default: bool = False
    warnings: tuple[str, ...] = ()
