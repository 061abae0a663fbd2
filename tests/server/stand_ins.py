"""Stand-ins for the voice library and the session, for the tests of the request parsers."""

from types import SimpleNamespace

from cosyvoice_vllm.core.caller import Caller
from cosyvoice_vllm.server.intake import Intake


class Names(frozenset):
    def is_bundled(self, name):
        return False


NO_VOICES = Names()


def session_with(voices=NO_VOICES, engine=None):
    return SimpleNamespace(voices=voices, engine=engine, caller=Caller(), intake=Intake())
