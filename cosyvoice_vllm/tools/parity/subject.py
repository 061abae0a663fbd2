"""The model under comparison. Each part is loaded as the server loads it, when first needed."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.hardware import choose_hardware
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from cosyvoice_vllm.lm.vllm_backend.backend import REPORT_LOGITS, VllmBackend
from cosyvoice_vllm.text import Tokenizer
from cosyvoice_vllm.tools.parity.gates import ModelGates


class Subject(ExitStack):
    """The model under comparison, whose parts load when they are first needed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.folder = open_folder(settings.model_dir, settings.llm_file)
        self.hardware = choose_hardware(settings)
        self.gates = ModelGates(self.folder.family, self.hardware)
        self.loop = LoopThread("cosyvoice-parity")  # runs the calls to the backend
        self.callback(self.loop.stop)

    @cached_property
    def backend(self) -> TorchBackend | VllmBackend:
        """The LM, set to report its logits."""
        engine_args = {**self._settings.engine_args, **REPORT_LOGITS}
        settings = replace(self._settings, engine_args=engine_args)
        backend = loading.load_backend(self.folder, self.hardware, settings)
        self.callback(lambda: self.loop.run(backend.close()))
        assert isinstance(backend, TorchBackend | VllmBackend)
        return backend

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
