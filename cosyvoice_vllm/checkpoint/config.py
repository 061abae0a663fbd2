"""The model's settings. Widths and depths that are not here come from the weights' shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cosyvoice_vllm.core.settings import DEFAULT_FLOW_STEPS

QWEN_FOLDER = "CosyVoice-BlankEN"


@dataclass(frozen=True)
class Vocabulary:
    """One id space for all LM inputs. It begins with the outputs, and those with speech."""

    num_speech: int
    num_outputs: int
    num_text: int  # these follow the outputs
    size: int
    sos: int
    task: int
    eos: int
    fill: int

    @property
    def text_offset(self) -> int:
        return self.num_outputs


@dataclass(frozen=True)
class SamplingConfig:
    top_p: float
    top_k: int
    window: int  # generated tokens that count as recent
    min_repeats: int  # occurrences in the window that cause a second draw
    num_speech: int  # the outputs that may always be drawn
    eos: int  # the only other one, once the model may end


@dataclass(frozen=True)
class LmConfig:
    vocabulary: Vocabulary
    sampling: SamplingConfig
    mix_ratio: tuple[int, int]  # text and speech tokens in a group
    width: int
    mlp_width: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    norm_eps: float
    rope_base: float

    @property
    def head_size(self) -> int:
        return self.width // self.num_heads


@dataclass(frozen=True)
class FlowConfig:
    block_tokens: int
    lookahead_tokens: int
    frames_per_token: int
    num_mels: int
    embedding_size: int
    estimator_heads: int
    guidance: float
    num_steps: int = DEFAULT_FLOW_STEPS  # of the solver, which the folder does not state

    @property
    def block_frames(self) -> int:
        return self.block_tokens * self.frames_per_token


@dataclass(frozen=True)
class VocoderConfig:
    sample_rate: int
    upsample_rates: tuple[int, ...]
    n_fft: int
    hop: int
    dilations: tuple[tuple[int, ...], ...]
    source_dilations: tuple[tuple[int, ...], ...]
    sine_amplitude: float
    noise_deviation: float
    voiced_threshold: float
    slope: float
    limit: float

    @property
    def frame_samples(self) -> int:
        return math.prod(self.upsample_rates) * self.hop


@dataclass(frozen=True)
class SilenceConfig:
    """Of each unbroken run of these speech tokens, only the first `max_run` are heard."""

    tokens: frozenset[int] = frozenset()
    max_run: int = 0

    def heard(self, speech: Sequence[int], start: int = 0) -> list[int]:
        """The indices of the tokens that reach the flow, from `start` on. The LM is fed all."""
        return [
            index
            for index in range(start, len(speech))
            if index < self.max_run
            or not self.tokens.issuperset(speech[index - self.max_run : index + 1])
        ]


@dataclass(frozen=True)
class ModelConfig:
    lm: LmConfig
    flow: FlowConfig
    vocoder: VocoderConfig
    prompt_mel: dict[str, int]
    silence: SilenceConfig = SilenceConfig()

    @property
    def sample_rate(self) -> int:
        return self.vocoder.sample_rate

    @property
    def token_seconds(self) -> float:
        return self.flow.frames_per_token * self.vocoder.frame_samples / self.vocoder.sample_rate
