"""What a GPU needs of the machine. It is checked before a model is downloaded."""

import ctypes
import importlib.metadata
import logging
import os
import platform
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch

from cosyvoice_vllm.core.errors import ConfigurationError

_log = logging.getLogger(__name__)
_FIRST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version
_LEAST_CAPABILITY = (7, 5)
_ON_CPU = "Or choose the CPU, with --device cpu."


@dataclass(frozen=True)
class Finding:
    """One line of `cosyvoice-serve --check`."""

    subject: str
    text: str  # what was found, and for a fault what to do
    is_fault: bool = False


def check_machine(device: str) -> None:
    """Raise `ConfigurationError` if the GPU that this install was made for cannot be used."""
    findings = examine_machine(device)
    if faults := [finding.text for finding in findings if finding.is_fault]:
        raise ConfigurationError(" ".join([*faults, _ON_CPU]))
    if findings and not torch.cuda.is_available():
        _log.warning("Running on the CPU. %s", findings[0].text)


def examine_machine(device: str) -> list[Finding]:
    """Check the GPU, its driver and Triton's needs, unless the CPU is what was asked for."""
    has_gpu = device != "cpu" and torch.cuda.is_available()
    if has_gpu:
        return [_card(), _compiler(), _header()]
    if device == "cuda" or (device == "auto" and _is_gpu_install()):
        cause = _why_no_gpu(is_demanded=device == "cuda")
        return [cause, _compiler(), _header()] if cause.is_fault else [cause]
    return []


def _is_gpu_install() -> bool:
    """Whether the gpu extra is installed. PyTorch's build does not tell: both have CUDA."""
    return any(True for _ in importlib.metadata.distributions(name="onnxruntime-gpu"))


def _why_no_gpu(is_demanded: bool) -> Finding:
    if torch.version.cuda is None:
        text = "PyTorch finds no GPU, since it is built without CUDA: install the gpu extra."
        return Finding("GPU", text, is_demanded)
    needed = int(torch.version.cuda.partition(".")[0])
    wanted = f"driver {_FIRST_DRIVERS[needed]} or later" if needed in _FIRST_DRIVERS else "driver"
    if (supported := _driver_cuda()) is None:
        text = (
            f"PyTorch finds no GPU, since there is no NVIDIA driver: install NVIDIA's {wanted}, "
            "or start the container with --gpus all."
        )
        if "microsoft" in platform.release().lower():
            text += ' Under WSL, install it in Windows: see "Windows" in docs/install.md.'
        return Finding("GPU", text, is_demanded)
    if supported[0] < needed:
        text = (
            f"The NVIDIA driver supports CUDA {supported[0]}.{supported[1]}, and PyTorch needs "
            f"CUDA {needed}: install NVIDIA's {wanted}."
        )
        if supported[0] == 12:
            text += ' To keep this driver, see "A CUDA 12 driver" in docs/install.md.'
        return Finding("GPU", text, True)
    text = (
        "PyTorch finds no GPU, though there is a driver: see nvidia-smi and CUDA_VISIBLE_DEVICES."
    )
    return Finding("GPU", text, is_demanded)


def _driver_cuda() -> tuple[int, int] | None:
    """The latest CUDA that the driver supports. The call needs no device and makes no context."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def describe_card() -> str:
    """Name the GPU, its memory and compute capability, and the CUDA that its driver supports."""
    card = torch.cuda.get_device_properties(0)
    name = f"{card.name}, {card.total_memory / 2**30:.1f} GiB"
    name += f", compute capability {card.major}.{card.minor}"
    cuda = _driver_cuda()
    return name if cuda is None else f"{name}, driver for CUDA {cuda[0]}.{cuda[1]}"


def _card() -> Finding:
    card = torch.cuda.get_device_properties(0)
    name = describe_card()
    if (card.major, card.minor) < _LEAST_CAPABILITY:
        return Finding("GPU", f"The GPU ({name}) is too old: it must have 7.5, as a T4 does.", True)
    return Finding("GPU", name)


def _compiler() -> Finding:
    """Find the C compiler, with which Triton builds a small module on its first use."""
    named = os.environ.get("CC")
    if path := shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang"):
        return Finding("C compiler", path)
    cure = f"CC names {named!r}, which is no program" if named else "apt install gcc"
    return Finding("C compiler", f"Triton needs a C compiler, and none is found ({cure}).", True)


def _header() -> Finding:
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's
    path = Path(sysconfig.get_path("include", scheme), "Python.h")
    if path.is_file():
        return Finding("Python.h", str(path))
    package = f"python{sysconfig.get_python_version()}-dev"
    return Finding(
        "Python.h", f"Triton needs {path}, which is missing (apt install {package}).", True
    )
