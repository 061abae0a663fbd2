import os

import pytest

from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.settings import Limits
from tests.paths import DEMO

keep_private()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run tests/faults at full length")
    parser.addoption("--soak-minutes", type=float, default=5, help="of load from 16 clients")


def pytest_configure():
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # the GPU's kernels then run on NumPy


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something slow to make go to one worker, and the longest groups go first."""

    def group(item):
        if "server" in item.fixturenames:
            return "server"
        if "torch_server" in item.fixturenames:
            return "torch_server"
        if {"strict_rig", "doomed"} & set(item.fixturenames):
            return "rig"
        return item.path.parent.name

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
        if {"server", "doomed"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    first = [
        "server",
        "tools",
        "integrations",
        "cluster",
        "faults",
        "rig",
        "training",
        "torch_server",
    ]
    items.sort(key=lambda item: first.index(group(item)) if group(item) in first else len(first))


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        path = os.environ.get("COSYVOICE_CACHE_DIR") or tmp_path_factory.mktemp("cache")
        patch.setenv("COSYVOICE_CACHE_DIR", str(path))
        yield path


@pytest.fixture(scope="session")
def demo():
    from cosyvoice_vllm.checkpoint.folder import open_folder

    return open_folder(DEMO)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """cosyvoice-serve on real vLLM and the demo model. It is slow to start, so tests share it."""
    from cosyvoice_vllm.tools.launch import launch_server

    voices = tmp_path_factory.mktemp("voices")
    flags = ["--model-dir", str(DEMO), "--backend", "vllm", "--dtype", "float32"]
    with launch_server([*flags, "--memory-gib", "6", "--voice-dir", str(voices)]) as running:
        yield running


@pytest.fixture(scope="session")
def torch_server(tmp_path_factory):
    """cosyvoice-serve on the PyTorch backend and the demo model."""
    from cosyvoice_vllm.tools.launch import launch_server

    voices = tmp_path_factory.mktemp("voices")
    flags = ["--model-dir", str(DEMO), "--backend", "torch", "--device", "cpu"]
    with launch_server([*flags, "--voice-dir", str(voices)]) as running:
        yield running


@pytest.fixture
def client(server):
    from cosyvoice_vllm.client import Client

    with Client(server.address, timeout=300) as client:
        yield client


@pytest.fixture(scope="session")
def synthesizer():
    """The demo model in this process, on the PyTorch backend."""
    from cosyvoice_vllm import Synthesizer

    with Synthesizer(DEMO, backend="torch", device="cpu") as synthesizer:
        yield synthesizer


@pytest.fixture(scope="session")
def strict_rig():
    """One live stream at a time, and no queue. Skipping its clock is never taken for a stall."""
    from tests.rig import Rig

    with Rig(Limits(max_streams=1, max_queue=0, stall_timeout=1e6)) as rig:
        yield rig


@pytest.fixture
def rig(strict_rig):
    yield strict_rig
    strict_rig.wait_until_idle()


@pytest.fixture
def doomed():
    """For a test that leaves its engine unusable."""
    from tests.rig import Rig

    with Rig(Limits()) as rig:
        yield rig
