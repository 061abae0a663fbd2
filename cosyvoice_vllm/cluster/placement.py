"""Places engines on a cluster: how many, what each reserves, and which folders each sees."""

import logging
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import ray

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import write_atomically
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.voices.store import make_closed_folder

_log = logging.getLogger(__name__)
_MARK = ".folder-id"
# Calls that one engine accepts at once. Its scheduler, not Ray, decides which of them run.
MAX_CALLS = 1024


def num_engines(settings: Settings, wanted: int | None) -> int:
    """Return how many engines to start. Those that find no room wait until the cluster grows."""
    if wanted is not None and not (isinstance(wanted, int) and wanted > 0):
        raise ConfigurationError(f"The number of engines must be 1 or more, not {wanted!r}.")
    if settings.device == "cpu":
        return wanted or 1
    num_gpus = int(ray.cluster_resources().get("GPU", 0))
    if not num_gpus and not (wanted and settings.device == "cuda"):
        raise ConfigurationError(
            "The Ray cluster has no GPU. Choose the device cpu, or choose cuda and a number of "
            "engines to wait for GPUs to join."
        )
    return wanted or num_gpus


def resources(settings: Settings) -> dict[str, int]:
    return {"num_cpus": 1, "num_gpus": int(settings.device != "cpu")}


def with_absolute_paths(settings: Settings) -> Settings:
    """Return the settings with paths that hold in a worker's other working directory.

    A Hugging Face id stays as it is.
    """
    model = Path(settings.model_dir)
    return replace(
        settings,
        model_dir=str(model.absolute()) if model.exists() else settings.model_dir,
        voice_dir=settings.voice_dir and str(Path(settings.voice_dir).absolute()),
    )


def mark_folder(folder: Path) -> bytes | None:
    """Return the folder's lasting id, or None if it has none and is read-only."""
    path = folder / _MARK
    try:
        if not path.exists():
            make_closed_folder(folder)
            write_atomically(path, uuid.uuid4().hex.encode())
        return path.read_bytes()
    except OSError as error:
        _log.warning("Cannot check that all replicas share %s: %s", folder, error.strerror)
        return None


def check_folder(folder: Path, mark: bytes) -> None:
    """Refuse a voice folder that has the right path on this node, but is a different folder."""
    with suppress(FileNotFoundError):
        if (folder / _MARK).read_bytes() == mark:
            return
    raise ConfigurationError(
        f"The voice folder {folder} on this node is not the one that the application was built "
        "with. Mount one shared folder at that path on every node."
    )
