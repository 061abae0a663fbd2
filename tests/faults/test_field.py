"""Faults that users have met in other servers, where no stage's own tests cover them."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

from cosyvoice_vllm import AudioChunk
from cosyvoice_vllm.audio import to_pcm, wav_file
from cosyvoice_vllm.engine.loading import load_voices
from tests.listening import SENTENCES, VOICES
from tests.paths import DEMO
from tests.rig import assert_no_leak, footprint, run_clients
from tests.speech_checks import RATE
from tests.waiting import is_idle, wait_until

OFFLINE = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("network:", event, arguments)
        raise OSError("There is no network.")
sys.addaudithook(refuse)
from cosyvoice_vllm import Synthesizer
with Synthesizer(sys.argv[1], backend="torch", device="cpu") as synthesizer:
    print(synthesizer.synthesize("共128.5元。", output="tokens", max_tokens=1).segments[0].text)
"""


def segments_of(synthesizer, text):
    return synthesizer.synthesize(text, output="tokens", max_tokens=1).segments


def test_text_cut_inside_a_number_is_read_like_the_whole(synthesizer):
    pieces = ["共", "12", "8.", "5", "元。"]
    (whole,), (cut,) = (segments_of(synthesizer, text) for text in ("".join(pieces), iter(pieces)))
    assert (cut.text, cut.num_text_tokens) == (whole.text, whole.num_text_tokens)
    assert "一百二十八点五" in cut.text


def test_3000_characters_sent_one_by_one_are_all_spoken(synthesizer):
    text = " ".join([SENTENCES[10]] * (3000 // len(SENTENCES[10]) + 1))
    segments = segments_of(synthesizer, iter(text))
    assert " ".join(segment.text for segment in segments) == text
    assert len(segments) > 10


def test_starting_and_normalising_need_no_network():
    output = subprocess.check_output([sys.executable, "-c", OFFLINE, DEMO], encoding="utf-8")
    assert "network" not in output
    assert "一百二十八点五" in output


def test_voice_and_loudness_hold_over_a_paragraph(client, demo, is_soak):
    text = " ".join(SENTENCES * 2 if is_soak else SENTENCES[4:11])
    samples = client.synthesize(text, voice="rms", seed=0, streaming=True).samples
    assert len(samples) > (60 if is_soak else 15) * RATE
    library, size, levels = load_voices(demo, None), 5 * RATE, []
    for start in (0, (len(samples) - size) // 2, len(samples) - size):
        part = samples[start : start + size]
        embedding = library.from_clip(wav_file(to_pcm(part, "pcm_s16"), RATE), "").embedding
        assert max(VOICES, key=lambda voice: library.get(voice).embedding @ embedding) == "rms"
        levels.append(20 * np.log10(part.std()))
    assert max(levels) - min(levels) < 3


@pytest.mark.timeout(3600)
def test_cancelled_streams_leave_nothing_behind(server, client, is_soak, record_property):
    async def cancel(client, number):
        """Before audio, after the first chunk, and while the server waits for text, in turn."""
        moment, options = number % 3, {"mode": "speaker", "output": "both"}

        async def stalling():
            yield "Let me look at the list and "
            await asyncio.Event().wait()

        if moment == 2:
            stream = client.stream(stalling(), interleaving="interleave", **options)
        else:
            stream = client.stream(SENTENCES[10], min_tokens=1000, **options)
        async with stream:
            num_tokens = 0
            async for event in stream:
                num_tokens += len(getattr(event, "tokens", ()))
                if (True, isinstance(event, AudioChunk), num_tokens >= 15)[moment]:
                    return True
        return False

    def after(count):
        assert all(run_clients(server, count, 6, cancel))
        wait_until(lambda: is_idle(client))
        return footprint(server)

    mibs, threads = zip(*(after(333 if is_soak else 12) for _ in range(4)), strict=True)
    record_property("mib_and_threads", (mibs, threads))
    assert threads[-1] <= threads[0] + 6  # pools start their few threads as they need them
    assert_no_leak(mibs)


def test_a_leak_is_told_from_buffers_that_reach_their_size():
    assert_no_leak([2631, 2784, 2784, 2806])
    with pytest.raises(AssertionError):
        assert_no_leak([2631, 2650, 2668, 2690])
