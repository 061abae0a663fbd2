"""An utterance's clip and unread audio go as soon as its caller has finished or hung up."""

import gc
import weakref

import pytest

from cosyvoice_vllm.core.events import AudioChunk
from cosyvoice_vllm.core.options import Options
from tests.waiting import wait_until


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def read_all(utterance):
    list(utterance)


def hang_up_at_once(utterance):
    pass


def hang_up_at_first_audio(utterance):
    next(event for event in utterance if isinstance(event, AudioChunk))


@pytest.mark.parametrize("read", [read_all, hang_up_at_once, hang_up_at_first_audio])
def test_it_is_freed_without_the_garbage_collector(synthesizer, no_collector, read):
    utterance = synthesizer._engine.speak(Options(), "She opened the window and listened.")
    read(utterance)
    utterance.cancel()
    parts = [weakref.ref(part) for part in (utterance, utterance.options, utterance.mailbox)]
    del utterance
    wait_until(lambda: not any(part() for part in parts))
