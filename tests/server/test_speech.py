"""What callers hear over gRPC from real vLLM and the demo model."""

import asyncio
import re
import threading

import numpy as np
import pytest
import torch

from cosyvoice_vllm import AudioChunk, FinishReason, Speech
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.audio import wav_file
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.engine.loading import load_voices
from tests.listening import SENTENCES, VOICES, error_rate, hear, transcribe, words
from tests.paths import DEMO
from tests.waiting import is_idle, wait_until

REPLIES = ["Yes.", "No.", "Thank you.", "One moment, please.", "Of course.", "Good morning."]
# Enough text for the prompt's groups and two blocks of speech.
UNFINISHED = f"{SENTENCES[10][:-1]} and walk past the school and three small boats and on to the "
TRANSCRIPTS = {voice: (DEMO / f"prompts/{voice}.txt").read_text().strip() for voice in VOICES}


def clip(voice):
    return (DEMO / f"prompts/{voice}.wav").read_bytes()


def word_by_word(text):
    return iter(re.findall(r"\S+\s*", text))


def speak_at_once(server, texts, streamed, **options):
    """Text i is spoken by voice i mod 3."""

    async def main():
        async with AsyncClient(server.address, timeout=500) as client:
            calls = (
                client.synthesize(
                    word_by_word(text) if streamed else text,
                    voice=VOICES[index % 3],
                    seed=index,
                    streaming=streamed,
                    interleaving="interleave" if streamed else "auto",
                    **options,
                )
                for index, text in enumerate(texts)
            )
            return await asyncio.gather(*calls)

    return asyncio.run(main())


@pytest.fixture(scope="module")
def library(demo):
    return load_voices(demo, None)


@pytest.fixture(scope="module")
def speaker_of(library):
    def identify(speech):
        embedding = library.from_clip(wav_file(speech.data, speech.sample_rate), "").embedding
        return max(VOICES, key=lambda voice: library.get(voice).embedding @ embedding)

    return identify


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_word_error_rate(server, streamed, record_property):
    speeches = speak_at_once(server, SENTENCES, streamed)
    assert {speech.finished.reason for speech in speeches} == {FinishReason.STOP}
    assert {segment.interleaved for speech in speeches for segment in speech.segments} == {streamed}
    # Whisper costs the same for any length up to 30 s, so it hears five sentences at a time.
    groups = [np.concatenate([s.samples for s in speeches[i : i + 5]]) for i in range(0, 20, 5)]
    rate = error_rate(" ".join(SENTENCES), " ".join(transcribe(group, 24000) for group in groups))
    record_property("word_error_rate", rate)
    assert rate < 0.05


def test_8_concurrent_streams_keep_their_own_words_and_voices(server, client, speaker_of):
    assert client.info().backend == "vllm"
    texts = SENTENCES[4:12]
    for index, speech in enumerate(speak_at_once(server, texts, streamed=True)):
        assert error_rate(texts[index], hear(speech)) < 0.25
        assert speaker_of(speech) == VOICES[index % 3]


def test_streamed_short_replies_never_speak_the_transcript(server):
    for index, speech in enumerate(speak_at_once(server, REPLIES, streamed=True)):
        heard, reply = words(hear(speech)).split(), words(REPLIES[index]).split()
        assert not set(heard) & set(words(TRANSCRIPTS[VOICES[index % 3]]).split()) - set(reply)
        assert len(heard) <= len(reply)
        assert 0.2 < speech.seconds < 2


@pytest.mark.parametrize("interleaving", ["auto", "interleave"])
def test_audio_arrives_before_the_text_ends(client, interleaving):
    has_audio = threading.Event()

    def pieces():
        yield from word_by_word(UNFINISHED)
        assert has_audio.wait(120)
        yield "bridge."

    events = []
    for event in client.stream(pieces(), interleaving=interleaving, seed=0):
        events.append(event)
        if isinstance(event, AudioChunk):
            has_audio.set()
    (segment,) = Speech.from_events(events).segments
    assert segment.interleaved
    assert segment.text.endswith("to the bridge.")


@pytest.mark.parametrize("count", [1, 4], ids=["alone", "in a mixed batch"])
def test_streamed_audio_equals_one_shot_decoding(server, client, demo, library, count):
    beside = client.stream(SENTENCES[5], streaming=False, voice="awb") if count > 1 else None
    speeches = speak_at_once(server, SENTENCES[:count], True, output="both", encoding="pcm_f32")
    assert beside is None or beside.collect().seconds > 1
    model = AcousticModel(demo, torch.device("cpu"), torch.float32, 12)
    model.start(1)
    for index, speech in enumerate(speeches):
        voice, (tokens,) = library.get(VOICES[index % 3]), speech.tokens
        run = Run(voice, tokens, -(-(len(voice.tokens) + len(tokens)) // 25))
        (mel,) = model.render([run]).mels
        stream = model.new_stream()
        stream.push(mel[len(voice.mel) :], is_last=True)
        ((_, expected),) = model.vocode([stream])
        assert np.sqrt(np.mean((speech.samples - expected) ** 2) / np.mean(expected**2)) < 0.01


def test_both_backends_give_the_same_tokens_for_a_seed(client, synthesizer):
    options = {"seed": 7, "output": "tokens", "interleaving": "interleave", "voice": "rms"}
    on_vllm, on_torch = (
        speaker.synthesize(SENTENCES[1], **options) for speaker in (client, synthesizer)
    )
    assert on_vllm.tokens == on_torch.tokens


def test_tokens_decode_to_the_audio_that_they_came_with(client):
    speech = client.synthesize(f"{SENTENCES[10]} Yes.", output="both", max_tokens=30, voice="rms")
    again = client.decode(speech.tokens, voice="rms")
    assert np.std(again.samples - speech.samples) < 0.01 * np.std(speech.samples)


@pytest.mark.parametrize("moment", ["at once", "after the first chunk", "while waiting for text"])
def test_a_cancelled_call_frees_its_engine_request(client, moment):
    over = threading.Event()

    def stalling():
        yield UNFINISHED
        over.wait()

    text = stalling() if "waiting" in moment else SENTENCES[10] * 50
    with client.stream(text, min_tokens=1000) as stream:
        if moment != "at once":
            assert isinstance(next(stream), AudioChunk)
            wait_until(lambda: client.info().num_lm_requests == int("waiting" not in moment))
            assert client.info().num_pages_in_use > 0
    wait_until(lambda: is_idle(client))
    over.set()
    assert list(stream) == []


@pytest.mark.parametrize(
    "options",
    [
        {"voice": "rms", "mode": "speaker"},
        {"reference_audio": clip("rms"), "reference_text": TRANSCRIPTS["rms"]},
        {"reference_audio": clip("rms")},
        {"voice": "rms", "instruction": "Speak slowly and clearly."},
        {"voice": "rms", "speed": 1.2, "streaming": True},
    ],
    ids=["speaker", "zero-shot", "cross-lingual", "instruct", "faster"],
)
def test_each_mode_speaks(client, speaker_of, options):
    speech = client.synthesize(SENTENCES[5], seed=0, **options)
    assert error_rate(SENTENCES[5], hear(speech)) < 0.25
    assert speaker_of(speech) == "rms"


def test_voice_conversion_keeps_the_words_and_changes_the_voice(client, speaker_of):
    speech = client.convert(clip("slt"), voice="awb")
    assert error_rate(TRANSCRIPTS["slt"], hear(speech)) < 0.25
    assert speaker_of(speech) == "awb"
