import pytest

from cosyvoice_vllm import Synthesizer
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.tools.launch import launch_server
from tests.tiny import tiny_cosyvoice3


@pytest.fixture(scope="package")
def tiny_server():
    """On real vLLM, with no flag that names the generation."""
    flags = ["--model-dir", str(tiny_cosyvoice3()), "--backend", "vllm", "--dtype", "float32"]
    with launch_server([*flags, "--memory-gib", "6"]) as running:
        yield running


@pytest.fixture(scope="package")
def on_vllm(tiny_server):
    with Client(tiny_server.address, timeout=300) as client:
        yield client


@pytest.fixture(scope="package")
def on_torch():
    """In float32, as the server is, since the tests hold both to float32's gates."""
    settings = {"backend": "torch", "device": "cpu", "memory_gib": 1, "max_adapters": 1}
    with Synthesizer(tiny_cosyvoice3(), dtype="float32", **settings) as synthesizer:
        yield synthesizer


@pytest.fixture(params=["on_torch", "on_vllm"])
def tts(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def linked(tmp_path):
    """A model folder that may be changed. Its files link to the tiny model's."""
    (folder := tmp_path / "model").mkdir()
    for path in tiny_cosyvoice3().iterdir():
        (folder / path.name).symlink_to(path)
    return folder
