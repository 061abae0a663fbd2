"""A golden file's arrays. Any case or field may be missing."""

import copy
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np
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
        self.keys = list(self._arrays)
        self.unread = set(self.keys) - {"seed"}  # shared by all views of the file
        self.prefix = ""

    def __truediv__(self, name: str) -> Self:
        view = copy.copy(self)
        view.prefix = f"{self.prefix}{name}."
        return view

    def __getitem__(self, field: str) -> NDArray[Any]:
        self.unread.discard(self.prefix + field)
        return self._arrays[self.prefix + field]

    def has(self, *fields: str) -> bool:
        """Whether the file has all of these fields."""
        return all(self.prefix + field in self._arrays for field in fields)

    def name(self, field: str) -> str:
        """Label a field for the report."""
        return f"{self.path.name} {self.prefix}{field}"

    def compare(self, label: str, ours: ArrayLike, gate: Gate, part: Any = ...) -> Comparison:
        """Measure an output against the field that `label` begins with, or against a part of it."""
        return compare(self.name(label), ours, self[label.split()[0]][part], gate)

    def cases(self) -> list[Self]:
        """List a view for each of the file's cases."""
        names = dict.fromkeys(key.split(".")[0] for key in self.keys if "." in key)
        return [self / name for name in names]
