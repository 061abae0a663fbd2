"""CosyVoice's Python classes on this engine, so that a program only changes an import."""

from cosyvoice_vllm.compat.cosyvoice import AutoModel, CosyVoice2, CosyVoice3
from cosyvoice_vllm.compat.qwen2_lm import VllmQwen2LM

__all__ = ["AutoModel", "CosyVoice2", "CosyVoice3", "VllmQwen2LM"]
