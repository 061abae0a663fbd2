"""The OpenMP threads that PyTorch computes with. Each thread of ours has its own team of them."""

import ctypes
import sys

import torch

_SOFT_PAUSE = 1


def use_threads(count: int) -> None:
    """Have the calling thread's operations run on `count` threads from now on."""
    before = torch.get_num_threads()
    if count < before:
        release_threads()
    if count != before:
        torch.set_num_threads(count)


def release_threads() -> None:
    """End the calling thread's team, until its next operation needs one.

    While a process has more OpenMP threads than cores, even sleeping ones, GNU's runtime puts each
    to sleep after every operation, and waking them takes as long as a small product.
    """
    if sys.platform == "linux" and hasattr(runtime := ctypes.CDLL(None), "omp_pause_resource_all"):
        runtime.omp_pause_resource_all(_SOFT_PAUSE)
