"""The model under comparison. Each part is loaded as the server loads it, when first needed."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, cast

import torch

from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.hardware import choose_hardware
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.lm.vllm_backend.backend import REPORT_LOGITS
from cosyvoice_vllm.text import Tokenizer
from cosyvoice_vllm.tools.parity import gates


class LogitsSource(Protocol):
    """What both backends offer to this comparison alone."""

    async def logits(self, prompt: Sequence[int], forced: Sequence[int]) -> torch.Tensor:
        """Raw logits after the prompt and after each forced token: [1 + len(forced), outputs]."""

    async def top_logits(
        self, prompt: Sequence[int], count: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The highest logits after each position of the prompt, and their ids."""


class Subject(ExitStack):
    """The model under comparison, whose parts load when they are first needed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.folder = open_folder(settings.model_dir, settings.llm_file)
        self.gates = gates.BY_FAMILY[self.folder.family]
        self.hardware = choose_hardware(settings)
        self.loop = LoopThread("cosyvoice-parity")  # runs the calls to the backend
        self.callback(self.loop.stop)

    @cached_property
    def backend(self) -> LogitsSource:
        """The LM, set to report its logits."""
        engine_args = {**self._settings.engine_args, **REPORT_LOGITS}
        settings = replace(self._settings, engine_args=engine_args)
        backend = loading.load_backend(self.folder, self.hardware, settings)
        self.callback(lambda: self.loop.run(backend.close()))
        return cast(LogitsSource, backend)

    @cached_property
    def acoustic(self) -> AcousticModel:
        """The started flow and vocoder."""
        model = loading.load_acoustic(self.folder, self.hardware)
        self.num_pages = loading.count_pages(self.folder, self.hardware, model.spec)
        model.start(self.num_pages)
        return model

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The text tokenizer."""
        return loading.load_tokenizer(self.folder)

    def tensor(self, array: Any) -> torch.Tensor:
        """Copy an array to the model's device."""
        return torch.as_tensor(array).contiguous().to(self.hardware.device)
