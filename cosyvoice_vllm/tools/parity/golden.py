"""A golden file's arrays. Any case or field may be missing."""

import copy
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.tools.parity.gates import Comparison, Gate, compare


class Golden:
    """A golden file's arrays under a prefix. It remembers which were read, to report the rest."""

    def __init__(self, path: Path) -> None:
        try:
            with np.load(path, allow_pickle=False) as file:
                self._arrays = dict(file)
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise InvalidRequestError(f"{path} is not a NumPy archive ({error}).") from error
        self.path = path
        self._prefix = ""
        self._unread = set(self._arrays) - {"seed"}

    def __truediv__(self, name: str) -> Self:
        view = copy.copy(self)
        view._prefix = f"{self._prefix}{name}."
        return view

    def __getitem__(self, field: str) -> NDArray[Any]:
        self._unread.discard(self._prefix + field)
        return self._arrays[self._prefix + field]

    def has(self, *fields: str) -> bool:
        """Whether the file has all of these fields."""
        return all(self._prefix + field in self._arrays for field in fields)

    def name(self, field: str) -> str:
        """Label a field for the report."""
        return f"{self.path.name} {self._prefix}{field}"

    def compare(
        self, field: str, ours: ArrayLike, gate: Gate, dtype: torch.dtype = torch.float32
    ) -> Comparison:
        """Measure an output against the whole of a field, under that field's name."""
        return compare(self.name(field), ours, self[field], gate, dtype)

    def cases(self) -> list[Self]:
        """List a view for each of the file's cases."""
        names = dict.fromkeys(key.split(".")[0] for key in self._arrays if "." in key)
        return [self / name for name in names]

    @property
    def case_name(self) -> str:
        """The name of this view's case."""
        return self._prefix.removesuffix(".")

    @property
    def keys(self) -> list[str]:
        """The names of all the file's arrays."""
        return list(self._arrays)

    @property
    def unread(self) -> list[str]:
        """The names of the arrays that no check has read."""
        return sorted(self._unread)
