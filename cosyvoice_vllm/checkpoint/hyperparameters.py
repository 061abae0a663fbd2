"""Reads values out of the model's YAML file without constructing anything that it names."""

import math
import re
from pathlib import Path

import yaml

from cosyvoice_vllm.core.errors import ModelFolderError

_MAX_BYTES = 1 << 20
_MAX_REFERENCE_DEPTH = 8
_MAX_FACTORS = 4


class Hyperparameters:
    """Typed look-ups by dotted path. The file is only parsed into nodes, so no tag ever runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise ValueError("it is too large")
            self._root = yaml.compose(path.read_bytes(), Loader=yaml.SafeLoader)
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise ModelFolderError(f"{path} cannot be read as YAML: {cause}.") from error

    def has(self, key: str) -> bool:
        return self._find(key) is not None

    def is_class(self, key: str, name: str) -> bool:
        """Whether the value's tag would construct the class of that name."""
        return (node := self._find(key)) is not None and node.tag.endswith(f".{name}")

    def is_null(self, key: str) -> bool:
        return self._require(key).tag == "tag:yaml.org,2002:null"

    def expect(self, key: str, text: str) -> None:
        if self._require(key).value != text:
            raise self.invalid(key, text)

    def number(self, key: str) -> float:
        return self._number(self._require(key), key)

    def count(self, key: str) -> int:
        return self._count(self._require(key), key)

    def counts(self, key: str) -> tuple[int, ...]:
        return tuple(self._count(item, key) for item in self._items(self._require(key), key))

    def count_rows(self, key: str) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(self._count(item, key) for item in self._items(row, key))
            for row in self._items(self._require(key), key)
        )

    def invalid(self, key: str, expected: str) -> ModelFolderError:
        return ModelFolderError(f"In {self.path}, {key} must be {expected}.")

    def _find(self, key: str) -> yaml.Node | None:
        node = self._root
        for name in key.split("."):
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            node = next((value for label, value in pairs if label.value == name), None)
        return node

    def _require(self, key: str) -> yaml.Node:
        if (node := self._find(key)) is None:
            raise ModelFolderError(f"{self.path} does not set {key}, which the model needs.")
        return node

    def _items(self, node: yaml.Node, key: str) -> list[yaml.Node]:
        if not isinstance(node, yaml.SequenceNode) or not 0 < len(node.value) <= 64:
            raise self.invalid(key, "a short list")
        return node.value

    def _count(self, node: yaml.Node, key: str) -> int:
        value = self._number(node, key)
        if not 1 <= value <= 10**6 or value != int(value):
            raise self.invalid(key, "a positive whole number")
        return int(value)

    def _number(self, node: yaml.Node, key: str, depth: int = 0) -> float:
        """A literal, or a product such as `!ref <chunk_size> * <token_mel_ratio>`."""
        if not isinstance(node, yaml.ScalarNode) or depth > _MAX_REFERENCE_DEPTH:
            raise self.invalid(key, "a number")
        product = 1.0
        for factor in node.value.split("*", _MAX_FACTORS - 1):
            if reference := re.fullmatch(r"\s*<(\w+)>\s*", factor):
                product *= self._number(self._require(reference[1]), key, depth + 1)
                continue
            try:
                product *= float(factor)
            except ValueError:
                raise self.invalid(key, "a number") from None
        if not math.isfinite(product):
            raise self.invalid(key, "a number")
        return product
