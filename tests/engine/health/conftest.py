import pytest

from cosyvoice_vllm.core.settings import Limits
from tests.engine.health.rig import Rig


@pytest.fixture(scope="session")
def is_soak(request):
    return request.config.getoption("--soak")


@pytest.fixture
def needs_soak(is_soak):
    if not is_soak:
        pytest.skip("takes long; give --soak")


@pytest.fixture
def soak_minutes(request, is_soak):
    return request.config.getoption("--soak-minutes") if is_soak else 0


@pytest.fixture(scope="package")
def strict():
    """One live stream at a time, and no queue. Skipping its clock is never taken for a stall."""
    with Rig(Limits(max_streams=1, max_queue=0, stall_timeout=1e6)) as rig:
        yield rig


@pytest.fixture
def rig(strict):
    yield strict
    strict.wait_until_idle()


@pytest.fixture
def doomed():
    """For a test that leaves its engine unusable."""
    with Rig(Limits()) as rig:
        yield rig
