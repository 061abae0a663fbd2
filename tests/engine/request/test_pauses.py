"""Breaks, volume, and speech without a manual flush."""

import queue
import time

import numpy as np
import pytest

from cosyvoice_vllm import NothingToSpeakError, Segment
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, frame_levels
from tests.listening import hear, words


def longest_silence(speech):
    loud = np.flatnonzero(frame_levels(speech.samples, speech.sample_rate) > -55)
    return np.diff(loud).max() * FRAME_SECONDS


@pytest.mark.parametrize(("seconds", "is_streamed"), [(0.3, False), (0.3, True), (2, True)])
def test_a_break_is_that_much_silence(synthesizer, seconds, is_streamed):
    text = f'Please wait <break time="{seconds}s"/> until I call.'
    speech = synthesizer.synthesize(
        iter(text) if is_streamed else text, streaming=is_streamed, seed=0
    )
    assert longest_silence(speech) == pytest.approx(seconds, abs=0.05)
    assert words(hear(speech)) == "please wait until i call"
    assert speech.segments[0].sample_end < speech.segments[1].sample_start


def test_breaks_alone_add_up_and_a_long_one_is_cut_with_a_warning(synthesizer):
    speech = synthesizer.synthesize('<break time="250ms"/><break time="60s"/>', sample_rate=8000)
    assert speech.seconds == 10.25
    assert not speech.samples.any()
    assert "longer than 10 s" in speech.finished.warnings[-1]


def test_volume_scales_the_samples_and_clips_at_full_scale(synthesizer):
    plain, quiet, loud = (
        synthesizer.synthesize("Hello.", seed=0, encoding="pcm_f32", volume=volume).samples
        for volume in (1, 0.5, 4)
    )
    assert (quiet == plain / 2).all()
    assert (loud == np.clip(4 * plain, -1, 1)).all()


def test_text_with_nothing_to_speak_is_an_error_of_its_own(synthesizer, client):
    for speaker in (synthesizer, client):
        with pytest.raises(NothingToSpeakError):
            speaker.synthesize("<think>Hm.</think> 😀")


def segments(stream):
    return (event.text for event in stream if isinstance(event, Segment))


def test_text_that_stops_at_a_clauses_end_is_spoken(synthesizer):
    pieces = queue.SimpleQueue()
    with synthesizer.stream(iter(pieces.get, None), flush_after=0.05, output="tokens") as stream:
        spoken = segments(stream)
        pieces.put("Sure, let me check that for you. ")
        assert next(spoken) == "Sure, let me check that for you."
        pieces.put("One moment,")
        assert next(spoken) == "One moment."
        for piece in (" Dr.", " Lee owes $12.", "50", None):
            pieces.put(piece)
            time.sleep(0.2)
        assert list(spoken) == ["Dr. Lee owes twelve dollars and fifty cents."]


def test_slow_text_is_spoken_clause_by_clause_and_never_interleaved(synthesizer):
    def slowly(text):
        for word in text.split():
            yield f"{word} "
            time.sleep(0.1)

    text = "Your order left our store early this morning, and it will be with you by noon."
    speech = synthesizer.stream(slowly(text), flush_after=5, seed=0).collect()
    assert [text[s.text_start : s.text_end] for s in speech.segments] == [text[:45], text[46:]]
    assert not any(segment.interleaved for segment in speech.segments)
