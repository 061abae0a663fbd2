"""Defines the session, which every transport hands to the code that serves a request."""

from dataclasses import dataclass

from cosyvoice_vllm.core.caller import Caller
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.access import Identify
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot
from cosyvoice_vllm.voices import VoiceLibrary


@dataclass(frozen=True)
class Session:
    """An admitted request or conversation: its caller, and the parts of the server that it uses.

    Each property is looked up afresh, so that no connection keeps an unloaded model alive.
    """

    slot: ModelSlot
    intake: Intake
    identify: Identify

    @property
    def caller(self) -> Caller:
        """The holder of the request's key. It raises AuthenticationError once that is withdrawn."""
        return self.identify()

    @property
    def engine(self) -> Engine:
        """The loaded engine. It raises UnavailableError if there is none."""
        return self.slot.present()

    @property
    def voices(self) -> VoiceLibrary:
        """The shared voices and the caller's own."""
        return self.engine.voices.seen_by(self.caller)
