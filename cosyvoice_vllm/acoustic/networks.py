"""What a model family's `load_networks` gives."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.acoustic.stream import Geometry


class Networks(NamedTuple):
    """Both are written against `ops.Ops`, with launches that depend on shapes alone."""

    flow: Callable[..., Tensor]  # the arrays of `blocks.pack` to [blocks, frames, mels]
    pages: PageStore  # what the flow keeps of finished blocks
    vocoder: Callable[..., tuple[Tensor, Tensor]]  # those of `timeline.pack` to samples and phases
    geometry: Geometry
