"""Reads a checkpoint file as tensors only, and hands them out by name."""

import copy
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from cosyvoice_vllm.core.errors import ModelFolderError

# Weight norm's gain and direction, as current and as older PyTorch spell them.
_WEIGHT_NORM = (
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ("weight_g", "weight_v"),
)


class Weights:
    """A view of one file's tensors under a prefix. It remembers which have been taken."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tensors = read_tensors(path)
        self._unused = set(self._tensors)
        self._prefix = ""

    def __truediv__(self, name: str | int) -> Self:
        view = copy.copy(self)
        view._prefix = f"{self._prefix}{name}."
        return view

    def has(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def children(self) -> list[Self]:
        """The views 0, 1, 2, ... that exist under this prefix."""
        start = len(self._prefix)
        names = {key[start:].split(".")[0] for key in self._tensors if key.startswith(self._prefix)}
        return [self / index for index in sorted(int(name) for name in names if name.isdigit())]

    def take(self, name: str, *shape: int) -> Tensor:
        """The tensor in float32, checked against `shape` where one is given."""
        key = self._prefix + name
        if key not in self._tensors:
            raise ModelFolderError(f"{self._path} lacks {key}, so it belongs to another model.")
        tensor = self._tensors[key]
        if shape and tensor.shape != shape:
            raise ModelFolderError(
                f"In {self._path}, {key} has the shape {list(tensor.shape)}, but the folder's "
                f"configuration calls for {list(shape)}."
            )
        self._unused.discard(key)
        return tensor.float()

    def misfit(self, cause: object) -> ModelFolderError:
        return ModelFolderError(f"{self._path} does not fit the folder's configuration ({cause}).")

    def weight(self) -> Tensor:
        """This layer's weight, with weight norm multiplied out."""
        for gain, direction in _WEIGHT_NORM:
            if self.has(gain):
                v = self.take(direction)
                return self.take(gain) * v / torch.linalg.vector_norm(v, dim=(1, 2), keepdim=True)
        return self.take("weight")

    def bias(self) -> Tensor:
        return self.take("bias")

    def ignore(self, name: str) -> None:
        self._unused.discard(self._prefix + name)

    def check_all_taken(self) -> None:
        """Refuse a file with a tensor that nothing has read: it belongs to another architecture."""
        if self._unused:
            raise ModelFolderError(
                f"{self._path} holds {min(self._unused)}, which this model does not have."
            )


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a file's tensors. They may be mapped, so copy what must outlive a change to it."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(
            path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)
        )
        if isinstance(state.get("module"), Mapping):  # DeepSpeed's, beside the trainer's state
            state = state["module"]
        # Upstream's trainer adds `epoch` and `step`, and saves the vocoder with its discriminator.
        return {
            key.removeprefix("generator."): value
            for key, value in state.items()
            if isinstance(value, Tensor) and not key.startswith("discriminator.")
        }
    except Exception as error:
        raise ModelFolderError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__})."
        ) from error


def check_finite(tensors: Mapping[str, Tensor], path: Path) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ModelFolderError(f"In {path}, {name} holds values that are not finite.")
