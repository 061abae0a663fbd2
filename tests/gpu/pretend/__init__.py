"""A pretend CUDA device, on which the code for a GPU runs on a CPU.

Tensors say that they are on cuda:0 and hold CPU data. Graphs record operations and replay them on
their static buffers. Whatever a GPU would refuse or race on raises `Fault`, or leaves NaN.

It cannot show a kernel's arithmetic, memory, speed, vLLM's GPU worker or ONNX Runtime on CUDA.
"""

import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from cuda.bindings import driver

from tests.acoustic.cards import SHARED_BYTES
from tests.gpu.pretend import kernels, streams, tensors
from tests.gpu.pretend.streams import Fault
from tests.gpu.pretend.tensors import GPU

__all__ = ["GPU", "Fault", "pretend_gpu"]

_MEMORY_BYTES = 24 * 2**30


@contextmanager
def pretend_gpu(card=90):
    """Give this thread, and those that it starts meanwhile, a card of that compute capability.

    It yields a counter of graph replays, kernel launches and host waits.
    """
    properties = SimpleNamespace(
        name=f"Pretend sm_{card}",
        major=card // 10,
        minor=card % 10,
        total_memory=_MEMORY_BYTES,
        shared_memory_per_block_optin=SHARED_BYTES[card],
    )
    cuda = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation: card >= 80,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_properties": lambda device=None: properties,
        "memory_reserved": lambda device=None: streams.Allocation.live_bytes,
        "empty_cache": lambda: None,
        "Stream": streams.Stream,
        "Event": streams.Event,
        "CUDAGraph": streams.Graph,
        "graph_pool_handle": list,
        "stream": streams.on_stream,
        "set_stream": streams.set_stream,
        "current_stream": streams.current,
        "synchronize": streams.synchronize,
    }
    success = driver.CUresult.CUDA_SUCCESS
    calls = {
        "cuInit": lambda flags: (success,),
        "cuDeviceGet": lambda index: (success, index),
        "cuDevicePrimaryCtxRetain": lambda device: (success, "context"),
        "cuCtxPushCurrent": lambda context: (success,),
        "cuMemGetInfo": lambda: (success, _MEMORY_BYTES, _MEMORY_BYTES),
        "cuCtxPopCurrent": lambda: (success, "context"),
        "cuDevicePrimaryCtxRelease": lambda device: (success,),
    }
    bootstrap = threading.Thread._bootstrap_inner

    def bootstrap_with_device(thread):
        with tensors.dispatching():
            bootstrap(thread)

    torch._C._ensureCUDADeviceGuardSet()
    streams.reset()
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(mock.patch.multiple(torch.cuda, **cuda))
        enter(mock.patch.multiple(driver, **calls))
        enter(mock.patch.object(torch.Tensor, "pin_memory", lambda t: tensors.pin(t.clone())))
        enter(mock.patch.object(threading.Thread, "_bootstrap_inner", bootstrap_with_device))
        enter(torch.backends.cudnn.flags(enabled=True))  # restores what the code under test sets
        enter(kernels.standing_in())
        enter(tensors.dispatching())
        yield streams.counts
