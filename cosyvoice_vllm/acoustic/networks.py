"""What a model family's `networks` names."""

from collections.abc import Callable
from typing import NamedTuple

from cosyvoice_vllm.acoustic.flow import MakeEncoder, MakeEstimator
from cosyvoice_vllm.acoustic.hift.vocoder import Design, Vocoder


class Context(NamedTuple):
    """The frames that a frame's samples depend on: see `stream.Geometry`."""

    behind: int
    ahead: int
    eager_ahead: int


class Networks(NamedTuple):
    """All are written against `ops.Ops`, with launches that depend on shapes alone."""

    make_encoder: MakeEncoder
    make_estimator: MakeEstimator
    vocoder_design: type[Design]
    vocoder_context: Callable[[Vocoder], Context]
