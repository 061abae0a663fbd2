"""Triton launches. Their arguments are checked, and their values come from the plain operations.

Triton's interpreter would be too slow for a whole model, so other tests check each kernel's values.
"""

import inspect
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from unittest import mock

import torch
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from cosyvoice_vllm.acoustic import kernels as acoustic_kernels
from cosyvoice_vllm.lm.paged import kernels as lm_kernels
from tests.gpu.pretend.streams import Fault, counts, current, enqueue
from tests.gpu.pretend.tensors import DeviceTensor, unwrap

_OPTIONS = {"num_warps", "num_stages", "launch_pdl"}


@contextmanager
def standing_in():
    compiled = set()

    def launch(kernel, *args, grid, warmup, **kwargs):
        named = {name: value for name, value in kwargs.items() if name not in _OPTIONS}
        arguments = inspect.signature(kernel.fn).bind(*args, **named).arguments.values()
        _check_launch(kernel.fn.__name__, arguments, grid)
        kinds = (getattr(value, "dtype", value) for value in arguments)
        variant = (kernel.fn, *kinds)
        if variant not in compiled and current().graph:
            raise Fault("a kernel is compiled during a capture")
        compiled.add(variant)
        counts["launches"] += 1

    with ExitStack() as stack:
        for kind in (JITFunction, InterpretedFunction):
            stack.enter_context(mock.patch.object(kind, "run", launch))
        for ops in (acoustic_kernels.TritonOps, lm_kernels.TritonOps):
            names = [name for name in vars(ops) if not name.startswith("_")]
            methods = {name: _with_plain_values(ops, name) for name in names}
            stack.enter_context(mock.patch.multiple(ops, **methods))
        yield


def _check_launch(name, arguments, grid):
    for tensor in (value for value in arguments if isinstance(value, torch.Tensor)):
        if not isinstance(tensor, DeviceTensor) or not tensor.is_contiguous():
            raise Fault(f"{name} has a tensor that is on the CPU or not contiguous")
        if tensor.numel() >= 2**31:
            raise Fault(f"{name} may overflow its 32-bit offsets")
    if min(grid) < 1 or max(grid[1:], default=1) >= 2**16:
        raise Fault(f"{name} has the grid {grid}")


def _with_plain_values(ops, name):
    """Wrap a launcher, so that the operation of the same name in its base class does the work."""
    launcher = getattr(ops, name)

    @wraps(launcher)
    def method(self, *args, **kwargs):
        num_launches = counts["launches"]
        out = launcher(self, *args, **kwargs)
        if counts["launches"] == num_launches:  # it has left the work to PyTorch
            return out
        inputs = []

        def take(value):
            if isinstance(value, DeviceTensor):
                inputs.append(value)
            return unwrap(value)

        bound = inspect.signature(launcher).bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments = [_map_fields(take, value) for value in bound.args[1:]]
        buffer = unwrap(out)

        def step():
            # The records are made anew, since they cache what they read from their tables.
            fresh = [_map_fields(unwrap, value) for value in arguments]
            result = getattr(ops.__base__(), name)(*fresh)
            if buffer is not None:
                buffer.copy_(result)

        enqueue(step, inputs, [] if out is None else [out])
        return out

    return method


def _map_fields(function, value):
    if not is_dataclass(value):
        return function(value)
    mapped = {field.name: function(getattr(value, field.name)) for field in fields(value)}
    return replace(value, **mapped)
