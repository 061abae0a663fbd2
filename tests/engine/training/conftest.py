import shutil

import pytest

from cosyvoice_vllm import Synthesizer
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.tools.launch import launch_server
from tests.engine.training.reference import KEY, TrainedLm
from tests.paths import DEMO


@pytest.fixture(scope="package")
def base():
    return TrainedLm().eval()


@pytest.fixture(scope="package")
def training_server(tmp_path_factory):
    """On real vLLM. Its flow and vocoder cannot be loaded, so starting shows that they are not."""
    folder = shutil.copytree(DEMO, tmp_path_factory.mktemp("model") / "demo")
    for name in ("flow.pt", "hift.pt"):
        (folder / name).write_bytes(b"not a checkpoint")
    flags = ["--model-dir", str(folder), "--backend", "vllm", "--dtype", "float32", "--tokens-only"]
    flags += ["--max-adapters", "2", "--max-adapter-rank", "8", "--admin-key", KEY]
    with launch_server(flags) as running:
        yield running


@pytest.fixture(scope="package")
def on_vllm(training_server):
    with Client(training_server.address, timeout=300, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="package")
def on_torch():
    settings = {"tokens_only": True, "max_adapters": 2, "max_adapter_rank": 8}
    with Synthesizer(DEMO, backend="torch", device="cpu", **settings) as synthesizer:
        yield synthesizer


@pytest.fixture(params=["on_torch", "on_vllm"])
def tts(request):
    """Each backend in turn, and so both the in-process API and gRPC."""
    tts = request.getfixturevalue(request.param)
    yield tts
    for name in tts.adapters():
        tts.unload_adapter(name)
