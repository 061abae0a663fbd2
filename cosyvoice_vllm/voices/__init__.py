"""From a name, a reference clip or a spk2info.pt file to an immutable Voice."""

from cosyvoice_vllm.voices.features import MelSettings
from cosyvoice_vllm.voices.library import VoiceLibrary
from cosyvoice_vllm.voices.store import VoiceStore

__all__ = ["MelSettings", "VoiceLibrary", "VoiceStore"]
