"""Several voices in one request, and what a text's language and opening do to its prompt."""

import queue
import time
from itertools import pairwise

import httpx
import pytest

from cosyvoice_vllm import InvalidRequestError, Segment, SpeechTokens, VoiceNotFoundError
from cosyvoice_vllm.client import Client
from tests.listening import hear, words
from tests.paths import DEMO

DIALOGUE = 'Please wait. <voice name="rms">Until I call.</voice> Thank you.'
SHORT = {"seed": 0, "output": "tokens", "max_tokens": 8}


def test_a_dialogue_is_one_stream_with_one_run_of_word_times(torch_server):
    with Client(torch_server.address) as client:
        speech = client.stream(iter(DIALOGUE), voice="slt", word_times=True, seed=0).collect()
    assert [segment.voice for segment in speech.segments] == ["slt", "rms", "slt"]
    assert words(hear(speech)) == "please wait until i call thank you"
    assert all(a.sample_end == b.sample_start for a, b in pairwise(speech.segments))
    assert " ".join(word.text for word in speech.words) == "Please wait. Until I call. Thank you."
    assert all(a.sample_end <= b.sample_start for a, b in pairwise(speech.words))


def test_a_tagged_voice_sounds_as_it_does_alone(synthesizer):
    clip = (DEMO / "prompts/slt.wav").read_bytes()
    tagged = synthesizer.synthesize('<voice name="rms">Yes.</voice>', reference_audio=clip, seed=0)
    assert tagged.data == synthesizer.synthesize("Yes.", voice="rms", seed=0).data


def test_the_next_voice_is_begun_before_the_last_has_ended(synthesizer):
    events = list(synthesizer.stream(DIALOGUE, output="both", seed=0))
    first_end = next(at for at, event in enumerate(events) if isinstance(event, Segment))
    assert any(isinstance(e, SpeechTokens) and e.segment == 1 for e in events[:first_end])


def test_a_segment_names_the_default_voice_but_no_clip(synthesizer):
    (segment,) = synthesizer.synthesize("Yes.", **SHORT).segments
    assert segment.voice == synthesizer.voices()[0].name
    clip = (DEMO / "prompts/slt.wav").read_bytes()
    assert synthesizer.synthesize("Yes.", reference_audio=clip, **SHORT).segments[0].voice == ""


def test_an_unknown_voice_in_a_whole_text_fails_before_any_audio(torch_server):
    body = {"input": "Please wait. " * 60 + '<voice name="nobody">No.</voice>'}
    reply = httpx.post(f"http://{torch_server.http_address}/v1/audio/speech", json=body, timeout=60)
    assert reply.is_client_error
    assert "nobody" in reply.json()["error"]["message"]


def test_an_unknown_voice_fails_in_streamed_text_but_not_in_a_thought(synthesizer):
    with pytest.raises(VoiceNotFoundError, match="nobody"):
        synthesizer.synthesize(iter('Yes. <voice name="nobody">No.'), **SHORT)
    assert synthesizer.synthesize('<think><voice name="nobody"></think>Yes.', **SHORT).segments


def test_forbidden_tags_leave_one_voice_and_a_warning(synthesizer):
    text = DIALOGUE.replace("rms", "nobody")
    speech = synthesizer.synthesize(text, voice="awb", voice_tags=False, **SHORT)
    assert [(s.voice, s.text) for s in speech.segments] == [
        ("awb", "Please wait. Until I call. Thank you.")
    ]
    assert "forbidden voice tag" in speech.finished.warnings[-1]


def test_a_rollout_refuses_a_change_of_voice(synthesizer):
    with pytest.raises(InvalidRequestError, match="one voice"):
        synthesizer.rollout(DIALOGUE)


def test_a_fingerprint_covers_each_voice(synthesizer):
    texts = [DIALOGUE.replace("rms", name) for name in ("rms", "awb", "slt")]
    assert len({synthesizer.fingerprint(text, voice="slt") for text in texts}) == 3


@pytest.mark.parametrize("interleaving", ["sentence", "interleave"])
def test_auto_takes_cross_lingual_for_another_language_than_the_clips(synthesizer, interleaving):
    def tokens(text, mode):
        options = SHORT | {"mode": mode, "interleaving": interleaving, "max_tokens": 20}
        return synthesizer.synthesize(text, **options).tokens

    chinese = "今天天气很好。"
    assert tokens(chinese, "auto") == tokens(iter(chinese), "auto")
    assert tokens(chinese, "auto") == tokens(chinese, "cross_lingual")
    assert tokens(chinese, "auto") != tokens(chinese, "zero_shot")
    assert tokens("Please wait.", "auto") == tokens("Please wait.", "zero_shot")


def test_an_opening_is_the_same_as_that_instruction(synthesizer):
    text = "用四川话说这句话<|endofprompt|>你好"
    expected = synthesizer.fingerprint("你好", instruction="用四川话说这句话")
    assert synthesizer.fingerprint(text) == expected != synthesizer.fingerprint("你好")
    speech = synthesizer.synthesize(iter(text), **SHORT)
    assert speech.tokens == synthesizer.synthesize("你好", instruction=text[:8], **SHORT).tokens
    overruled = synthesizer.synthesize(text, instruction="Be calm.", **SHORT)
    assert "not obeyed" in overruled.finished.warnings[-1]


def test_a_stall_inside_a_thoughts_end_loses_nothing_and_the_thought_is_reported(synthesizer):
    pieces = queue.SimpleQueue()
    with synthesizer.stream(iter(pieces.get, None), flush_after=0, **SHORT) as stream:
        for piece in ("Well. <think>A plan.", "</thi", "nk>It is at nine.", None):
            pieces.put(piece)
            time.sleep(0.1)
        speech = stream.collect()
    assert " ".join(segment.text for segment in speech.segments) == "Well. It is at nine."
    assert speech.finished.warnings[-1] == "Words were not spoken (reasoning): characters 6 to 28."
