"""How an engine is set up."""

import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cosyvoice_vllm.core.errors import ConfigurationError

DEFAULT_MODEL = "FunAudioLLM/CosyVoice2-0.5B"
DEFAULT_LLM_FILE = "llm.pt"
DEFAULT_MEMORY_GIB = 20.0
DEVICES = ("auto", "cuda", "cpu")
DTYPES = ("auto", "float32", "float16", "bfloat16")
DEFAULT_FLOW_STEPS = 10  # as in upstream's code
MAX_FLOW_STEPS = 30
DEFAULT_ADAPTER_RANK = 64
# The default queue: so many places for each stream of capacity, and at least so many in all.
QUEUE_PER_STREAM = 4
LEAST_QUEUE = 32
LEAST_GPU_QUEUE = 256

# The values that a setting may have, beside its default.
CHOICES: dict[str, tuple[object, ...]] = {
    "backend": ("auto", "vllm", "torch"),
    "device": DEVICES,
    "dtype": DTYPES,
    "vocoder_dtype": DTYPES,
    "lm_worker": ("auto", "bursts", "vllm"),
    "arrangement": ("auto", "one-context", "two-contexts"),
    "quantization": ("awq", "fp8", "int8"),
    "max_adapter_rank": (8, 16, 32, 64, 128, 256),
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When an engine refuses work or gives up on it. The defaults are a server's."""

    max_streams: int | None = None  # the measured capacity holds as well
    max_queue: int | None = None
    idle_timeout: float = 300.0
    stall_timeout: float = 60.0

    def __post_init__(self) -> None:
        for name in ("max_streams", "idle_timeout", "stall_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ConfigurationError(f"{name} must be positive, not {value}.")
        if (self.max_queue or 0) < 0:
            raise ConfigurationError(f"max_queue must be 0 or more, not {self.max_queue}.")


# A program that has the engine to itself would rather wait.
IN_PROCESS = Limits(max_queue=sys.maxsize, idle_timeout=math.inf)


@dataclass(frozen=True, kw_only=True)
class Settings:
    model_dir: str | os.PathLike[str] = DEFAULT_MODEL
    backend: str = "auto"
    device: str = "auto"
    dtype: str = "auto"
    memory_gib: float | None = None
    engine_args: Mapping[str, Any] = field(default_factory=dict)
    voice_dir: str | os.PathLike[str] | None = None
    pronunciations: Mapping[str, str] = field(default_factory=dict)
    quantization: str | None = None
    tokens_only: bool = False
    max_adapters: int = 0
    max_adapter_rank: int = DEFAULT_ADAPTER_RANK
    trim_silence: bool = False  # for requests that do not say
    llm_file: str = DEFAULT_LLM_FILE  # in the model folder
    vocoder_dtype: str = "auto"  # which is the flow's
    lm_worker: str = "auto"  # what runs the LM's steps inside vLLM
    arrangement: str = "auto"  # whether the flow and the vocoder run in vLLM's process
    flow_steps: int = DEFAULT_FLOW_STEPS  # of the flow's solver

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in choices and value != getattr(Settings, name):
                listed = ", ".join(map(str, choices))
                raise ConfigurationError(f"{name} must be one of {listed}, not {value!r}.")
        if not re.fullmatch(r"\w[\w. +-]*", self.llm_file):
            raise ConfigurationError(
                "llm_file must be the name of a file in the model folder, such as llm.rl.pt, "
                f"not {self.llm_file!r}."
            )
        if self.memory_gib is not None and not 0 < self.memory_gib < 2**20:
            raise ConfigurationError(f"The memory budget must be positive, not {self.memory_gib}.")
        if type(self.flow_steps) is not int or not 1 <= self.flow_steps <= MAX_FLOW_STEPS:
            raise ConfigurationError(
                f"flow_steps must be from 1 to {MAX_FLOW_STEPS}, not {self.flow_steps!r}."
            )
        if not isinstance(self.max_adapters, int) or self.max_adapters < 0:
            raise ConfigurationError(f"max_adapters must be 0 or more, not {self.max_adapters!r}.")
