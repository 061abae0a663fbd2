"""Settings for the libraries that we use. The operator's own values win."""

import logging
import os
import warnings

_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def keep_private() -> None:
    """Keep vLLM, ONNX Runtime and the Hugging Face client from calling out, once imported."""
    for name, value in _PRIVATE.items():
        os.environ.setdefault(name, value)


def limit_spinning() -> None:
    """Have OpenMP's idle threads sleep soon. It takes effect only before PyTorch is imported.

    They spin for about half a millisecond, which bridges the gap between two operations. The
    default is over ten times that, and takes the core from the thread that they are waiting for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "20000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # for LLVM's runtime, as on macOS


def hide_library_warnings() -> None:
    """Drop what vLLM and PyTorch warn of as they load, unless VLLM_LOGGING_LEVEL asks for a log."""
    if os.environ.get("VLLM_LOGGING_LEVEL", "ERROR") == "ERROR":
        for name in ("vllm", "torch.utils.cpp_extension"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=r"(vllm|torch)\b")
