"""Explains an import that fails because only the client is installed."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from cosyvoice_vllm.core.environment import limit_spinning
from cosyvoice_vllm.core.errors import ConfigurationError


@contextmanager
def needs_server(extras: str = "[gpu] or [cpu]") -> Iterator[None]:
    """Wrap the first import of the server's code, which brings in PyTorch."""
    limit_spinning()
    try:
        yield
    except ModuleNotFoundError as error:
        in_wsl = ' The server runs in WSL: see "Windows" in docs/install.md.'
        raise ConfigurationError(
            f"This needs {error.name}, which the base install leaves out: install "
            f"cosyvoice-vllm with the extra {extras}.{in_wsl if sys.platform == 'win32' else ''}"
        ) from error


def needs_ray() -> AbstractContextManager[None]:
    return needs_server("[gpu,ray] or [cpu,ray]")


def require_pyav(purpose: str) -> None:
    """Check that PyAV is installed, before a module that uses it is imported."""
    try:
        import av  # noqa: F401
    except ImportError as error:
        raise ConfigurationError(f"{purpose} needs PyAV: pip install av") from error
