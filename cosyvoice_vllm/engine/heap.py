"""The process's memory, after a model has been loaded or dropped."""

import ctypes
import gc
import sys

import torch


def freeze() -> None:
    """Exempt all that is loaded from garbage collection, which would stall streams to walk it."""
    gc.collect()
    gc.freeze()


def release() -> None:
    """Give back to the system what a closed engine held."""
    gc.unfreeze()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    trim()


def trim() -> None:
    """Give back the freed memory that glibc keeps for itself until it is asked."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
