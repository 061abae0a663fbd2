from dataclasses import replace

import pytest
import torch

from cosyvoice_vllm.acoustic import model
from cosyvoice_vllm.acoustic.hift import source
from cosyvoice_vllm.checkpoint.folder import open_folder
from tests.tiny import tiny_cosyvoice3


@pytest.fixture(autouse=True)
def few_and_small_graphs(monkeypatch):
    """The pretend device takes each operation through Python, so it is given few of them."""
    if torch.cuda.is_available():
        pytest.skip("the tests marked gpu run this code on the real device")
    monkeypatch.setattr(model, "_BLOCK_COUNTS", (3,))
    monkeypatch.setattr(model, "_FRAME_COUNTS", (128, 256))
    monkeypatch.setattr(source, "_NOISE_FRAMES", 256)


@pytest.fixture(scope="session")
def folders(demo):
    """Both generations, with one solver step."""
    whole = {"cosyvoice2": demo, "cosyvoice3": open_folder(tiny_cosyvoice3())}
    return {name: with_one_step(folder) for name, folder in whole.items()}


def with_one_step(folder):
    flow = replace(folder.config.flow, num_steps=1)
    return replace(folder, config=replace(folder.config, flow=flow))
