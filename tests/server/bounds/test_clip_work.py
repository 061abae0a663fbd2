"""Clips that are slow to prepare keep no other kind of request waiting."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from cosyvoice_vllm import VoiceNotFoundError
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.options import Options
from tests.speech_checks import CLIP_PATH
from tests.waiting import is_idle, wait_until

CLIP = CLIP_PATH.read_bytes()


@pytest.fixture
def slow(engine, monkeypatch):
    """No clip is ready before `release` is set."""
    engine.voices.add("stored", CLIP, "", replace=True)
    from_clip = engine.voices.from_clip
    slow = SimpleNamespace(release=threading.Event(), threads=set())

    def wait_first(*arguments):
        slow.threads.add(threading.current_thread())
        slow.release.wait(120)
        return from_clip(*arguments)

    monkeypatch.setattr(engine.voices, "from_clip", wait_first)
    yield slow
    slow.release.set()
    wait_until(lambda: is_idle(engine))


def test_uploads_take_two_threads_and_keep_no_listing_waiting(start, slow):
    http, files = start().http, {"audio_sample": CLIP}
    with ThreadPoolExecutor(40) as pool:
        sent = [pool.submit(http.post, "/v1/audio/voices/check", files=files) for _ in range(40)]
        wait_until(lambda: len(slow.threads) > 1)
        assert http.get("/v1/audio/voices", timeout=60).is_success
        slow.release.set()
    assert all(reply.result().is_success for reply in sent) and len(slow.threads) == 2


def test_a_named_voice_passes_the_clips_of_other_requests(start, engine, slow):
    clones = [engine.speak(Options(reference_audio=CLIP), "Yes.") for _ in range(4)]
    wait_until(lambda: len(slow.threads) > 1)
    with Client(start().address, timeout=60) as client:
        assert client.synthesize("Yes.", voice="stored", output="tokens", max_tokens=2).tokens
        with pytest.raises(VoiceNotFoundError):
            client.synthesize("Yes.", voice="typo")
    for clone in clones:
        clone.cancel()
