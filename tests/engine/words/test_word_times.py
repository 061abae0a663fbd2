"""Word times on the demo model, through both backends."""

import numpy as np
import pytest
import torch

from cosyvoice_vllm import AudioChunk, InvalidRequestError, Segment, WordTimes
from tests.alignment import word_spans
from tests.listening import SENTENCES, VOICES

TEXT = "It costs $12.50, so **please** pay today."
WORDS = ["It", "costs", "$12.50,", "so", "please", "pay", "today."]


@pytest.fixture(params=["torch", "vllm"])
def speaker(request, client, synthesizer):
    if request.param == "vllm" and torch.cuda.is_available():
        pytest.skip("a GPU's default worker gives estimates")
    return synthesizer if request.param == "torch" else client


def seconds(speech):
    return np.array([(w.sample_start, w.sample_end) for w in speech.words]) / speech.sample_rate


def test_word_starts_match_a_forced_alignment(speaker):
    errors = []
    for index, text in enumerate(SENTENCES[10:16]):
        layout = "interleave" if index % 2 else "sentence"
        speech = speaker.synthesize(
            text, word_times=True, seed=index, voice=VOICES[index % 3], interleaving=layout
        )
        assert [word.text for word in speech.words] == text.split()
        assert not any(word.is_estimate for word in speech.words)
        errors += [*abs(seconds(speech) - word_spans(speech, text.split()))[:, 0]]
    assert np.median(errors) <= 0.08
    assert np.percentile(errors, 90) <= 0.16


def test_asking_changes_no_token_or_sample(speaker):
    plain, timed = (
        speaker.synthesize(TEXT, seed=1, output="both", word_times=asks) for asks in (False, True)
    )
    assert (timed.tokens, timed.data) == (plain.tokens, plain.data)
    assert not plain.words
    assert [TEXT[word.text_start : word.text_end] for word in timed.words] == WORDS
    assert [word.text for word in timed.words] == WORDS
    assert np.diff(seconds(timed))[2] > 1  # twelve dollars and fifty cents
    assert (np.diff(seconds(timed).ravel()) >= 0).all()
    assert timed.words[-1].sample_end <= timed.finished.num_samples


def test_times_follow_speed_resampling_trimming_and_pauses(synthesizer):
    text = 'Hello there, my friend. <break time="1500ms"/> Come in and sit down.'
    speech = synthesizer.synthesize(
        text, word_times=True, seed=0, speed=1.25, sample_rate=16000, trim_silence=True
    )
    errors = seconds(speech) - word_spans(speech, [word.text for word in speech.words])
    assert len(errors) == 9
    assert abs(errors[:, 0]).max() <= 0.16


@pytest.mark.parametrize("interleaving", ["sentence", "interleave"])
def test_a_word_comes_before_the_audio_in_which_it_ends(speaker, interleaving):
    text, sent, words = f"{SENTENCES[1]} {SENTENCES[2]} Thank you.", 0, []
    for event in speaker.stream(iter(text), word_times=True, seed=0, interleaving=interleaving):
        if isinstance(event, AudioChunk):
            sent = event.sample_end
        elif isinstance(event, WordTimes):
            assert event.words[0].sample_end >= sent
            words += event.words
        elif isinstance(event, Segment):
            assert words[-1].text_end == event.text_end
    assert [word.text for word in words] == text.split()


def test_heard_ends_with_the_last_word_played(client):
    with client.conversation() as conversation:
        utterance = conversation.open(word_times=True, seed=1)
        utterance.append(TEXT)
        conversation.end()
        events = [event for _, event in conversation if isinstance(event, WordTimes)]
    price = [word for event in events for word in event.words][2]
    assert utterance.heard(0).text == ""
    assert utterance.heard(price.sample_end - 1).text == "It costs"
    assert utterance.heard(price.sample_end).text == "It costs $12.50,"
    assert utterance.heard(10**9).text == TEXT


def test_a_backend_that_shows_no_attention_gives_estimates(synthesizer, monkeypatch):
    heads = synthesizer._engine._stages.heads
    monkeypatch.setattr(heads.backend, "can_probe", False)
    monkeypatch.setattr(heads, "_found", {})
    speech = synthesizer.stream(SENTENCES[3], word_times=True, seed=0).collect()
    assert all(word.is_estimate for word in speech.words)
    errors = seconds(speech) - word_spans(speech, SENTENCES[3].split())
    assert np.median(abs(errors[:, 0])) <= 0.3


def test_tokens_alone_have_no_times(synthesizer):
    with pytest.raises(InvalidRequestError, match="needs audio"):
        synthesizer.synthesize(TEXT, word_times=True, output="tokens")


def test_no_word_ends_in_the_silence_that_a_break_replaces(synthesizer):
    text = '$12.50.<break time="1ms"/>'
    speech = synthesizer.stream(text, word_times=True, speed=2, voice="rms", seed=10).collect()
    (word,) = speech.words
    assert word.sample_start < word.sample_end <= speech.segments[0].sample_end
