import pytest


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
