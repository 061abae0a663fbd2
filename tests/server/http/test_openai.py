"""The real OpenAI SDK against the server."""

import base64
import io
import json

import numpy as np
import openai
import pytest
import soundfile

from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.server.http.speech_request import SpeechRequest
from tests.server.stand_ins import NO_VOICES, Names
from tests.speech_checks import (
    CLIP_PATH,
    RATE,
    SENTENCE,
    SHORT,
    TRANSCRIPT,
    assert_says_the_sentence,
    decode_file,
)
from tests.voices.demo import ONNX_FILES, library, partial_model

NAMES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"
CLIP = base64.b64encode(CLIP_PATH.read_bytes()).decode()


@pytest.fixture(scope="module")
def sdk(torch_server):
    with openai.OpenAI(base_url=f"http://{torch_server.http_address}/v1", api_key="none") as sdk:
        yield sdk


@pytest.fixture(scope="module")
def native(torch_server):
    """What the native API says for the same seed."""
    with Client(torch_server.address, timeout=300) as client:
        yield lambda **options: client.stream(SHORT, seed=1, **options).collect()


@pytest.fixture(scope="module")
def expected(native):
    return native()


def speak(sdk, extra=(), **fields):
    fields = {"model": "tts-1", "input": SHORT, "voice": "ash", "response_format": "pcm", **fields}
    return sdk.audio.speech.create(**fields, extra_body={"seed": 1, **dict(extra)})


def similarity(decoded, original):
    """The best correlation over the delays that a codec adds."""
    size = len(original) - 2400
    scores = np.correlate(decoded[: size + 2400], original[:size])
    return scores.max() / np.sum(original[:size] ** 2)


def test_the_default_is_chunked_mp3_that_whisper_understands(sdk):
    reply = speak(sdk, input=SENTENCE, response_format=openai.omit)
    assert reply.response.headers["content-type"] == "audio/mpeg"
    assert reply.response.headers["transfer-encoding"] == "chunked"
    assert_says_the_sentence(decode_file(reply.content))


def test_pcm_in_an_openai_voice_is_the_default_voice_of_the_native_api(sdk, expected):
    assert expected.sample_rate == RATE
    assert speak(sdk).content == expected.data


@pytest.mark.parametrize(
    ("name", "media_type", "start"),
    [
        ("mp3", "audio/mpeg", b"ID3"),
        ("opus", "audio/ogg", b"OggS"),
        ("aac", "audio/aac", b"\xff\xf1"),
        ("flac", "audio/flac", b"fLaC"),
        ("wav", "audio/wav", b"RIFF"),
    ],
)
def test_every_format_holds_the_same_speech(sdk, expected, name, media_type, start):
    reply = speak(sdk, response_format=name)
    assert reply.response.headers["content-type"] == media_type
    assert reply.content.startswith(start)
    assert similarity(decode_file(reply.content), expected.samples) == pytest.approx(1, abs=0.15)


def test_flac_is_a_complete_file_unless_a_stream_is_asked_for(sdk, expected):
    samples, rate = soundfile.read(io.BytesIO(speak(sdk, response_format="flac").content))
    assert (rate, samples) == (RATE, pytest.approx(expected.samples, abs=1e-4))
    streamed = speak(sdk, {"stream": True}, response_format="flac", input="😀")
    assert streamed.response.headers["transfer-encoding"] == "chunked"


def test_the_native_options_mean_the_same(sdk, native, expected):
    word = SHORT.split()[0].strip(",.")
    options = {"mode": "cross_lingual", "priority": "batch", "pronunciations": {word: "Well"}}
    reply = speak(sdk, options, response_format="mulaw")
    assert reply.response.headers["content-type"] == "audio/PCMU"
    assert reply.content == native(**options, encoding="mulaw").data
    read = SpeechRequest(input="1", normalize=False, **options).to_options(NO_VOICES)
    assert read == Options(normalize=False, encoding="mp3", **options)


def test_server_sent_events_carry_the_audio_and_the_usage(sdk, expected):
    reply = speak(sdk, stream_format="sse")
    assert reply.response.headers["content-type"].startswith("text/event-stream")
    blocks = reply.text.removesuffix("\n\n").split("\n\n")
    *deltas, done = (json.loads(block.removeprefix("data: ")) for block in blocks)
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == expected.data
    text, speech = expected.finished.num_text_tokens, expected.finished.num_speech_tokens
    usage = {"input_tokens": text, "output_tokens": speech, "total_tokens": text + speech}
    assert (done["type"], done["usage"]) == ("speech.audio.done", usage)


def test_voice_instructions_and_speed_reach_the_engine(sdk, native):
    reply = speak(sdk, voice={"id": "awb"}, instructions="Be calm.", speed=2)
    assert reply.content == native(voice="awb", instruction="Be calm.", speed=2).data


def test_without_streaming_the_reply_is_a_complete_file(sdk):
    data = speak(sdk, {"stream": False, "sample_rate": 16000}, response_format="wav").content
    assert int.from_bytes(data[24:28], "little") == 16000
    assert int.from_bytes(data[40:44], "little") == len(data) - 44


@pytest.mark.parametrize("name", NAMES.split())
def test_each_openai_name_stands_for_the_default_voice_unless_a_voice_has_it(name):
    request = SpeechRequest(input=SHORT, voice=name)
    assert request.to_options(NO_VOICES).voice is None
    assert request.to_options(Names([name])).voice == name


def test_openais_names_are_spread_over_the_bundled_voices_and_never_mean_a_clone(tmp_path):
    voices = library(tmp_path / "voices", partial_model(tmp_path / "model", ONNX_FILES))

    def chosen(name):
        return SpeechRequest(input=SHORT, voice=name).to_options(voices).voice

    assert [chosen(name) for name in ("alloy", "onyx", "fable")] == ["default", "male", "british"]
    assert {chosen(name) for name in NAMES.split()} == {"default", "male", "british"}
    voices.add("male", CLIP_PATH.read_bytes(), TRANSCRIPT)
    assert (chosen("male"), chosen("onyx")) == ("male", None)


def test_a_voice_added_under_an_openai_name_speaks_like_its_clip(sdk, expected):
    voice = sdk.audio.voices.create(
        name="nova", consent="given", audio_sample=CLIP_PATH, extra_body={"ref_text": TRANSCRIPT}
    )
    try:
        stored = speak(sdk, voice=voice.id).content
    finally:
        deleted = sdk.delete("/audio/voices/nova", cast_to=object)
    assert deleted == {"object": "audio.voice.deleted", "id": "nova", "deleted": True}
    sent = speak(sdk, {"ref_audio": f"data:audio/wav;base64,{CLIP}", "ref_text": TRANSCRIPT})
    assert stored == sent.content != expected.data
    assert len(from_pcm(stored, "pcm_s16")) > 0.3 * RATE


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
@pytest.mark.parametrize("stream", [True, False])
def test_text_with_nothing_to_speak_gives_a_file_without_speech(sdk, name, stream):
    data = speak(sdk, {"stream": stream}, input="😀 .", response_format=name).content
    if name == "pcm":
        samples = from_pcm(data, "pcm_s16")
    else:
        samples = soundfile.read(io.BytesIO(data))[0] if name == "wav" else decode_file(data)
    assert len(samples) < RATE / 4
    assert np.abs(samples).max(initial=0) < 1e-3


@pytest.mark.parametrize("text", ["Yes. \ud83d", "\ude00 Yes.", "\ud83d"])
def test_half_an_emoji_at_either_end_is_no_error(text):
    clean = SpeechRequest(input=text).input
    assert (len(clean), clean.strip("\ufffd ")) == (len(text), "Yes." if len(text) > 1 else "")


@pytest.mark.parametrize("comma", ["", ","])
def test_the_default_instructions_of_the_agents_sdk_are_no_style(sdk, expected, comma):
    default = "You will receive partial sentences. Do not complete the sentence%s just read out "
    assert speak(sdk, instructions=default % comma + "the text.").content == expected.data


def test_volume_scales_the_samples(sdk, expected):
    samples = from_pcm(speak(sdk, {"volume": 0.5}).content, "pcm_s16")
    assert samples == pytest.approx(expected.samples / 2, abs=1e-4)


def test_word_times_need_events(sdk):
    with pytest.raises(openai.BadRequestError, match="word_times needs"):
        speak(sdk, {"word_times": True})


def test_open_webui_finds_the_voices_and_the_model(sdk):
    voices = sdk.get("/audio/voices", cast_to=object)["voices"]
    assert {voice["id"]: voice["name"] for voice in voices}["slt"] == "slt"
    (model,) = sdk.get("/audio/models", cast_to=object)["models"]
    assert model["id"].endswith("demo")


def test_the_model_is_listed(sdk):
    assert [model.id.rpartition("/")[2] for model in sdk.models.list()] == ["demo"]
    assert sdk.models.retrieve("FunAudioLLM/any").id == "FunAudioLLM/any"


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"voice": "nobody"}, None, "no voice 'nobody'"),
        ({"input": ""}, "input", "at least 1 character"),
        ({"extra": {"volume": 5}}, "volume", "less than or equal to 4"),
        ({"speed": 5}, "speed", "less than or equal to 4"),
        ({"response_format": "ogg"}, "response_format", "'opus'"),
        ({"extra": {"pitch": 2}}, "pitch", "not permitted"),
        ({"extra": {"seed": -1}}, None, "seed must be"),
        ({"extra": {"ref_audio": str(CLIP_PATH)}}, None, "opens no paths"),
        ({"extra": {"ref_audio": "AAAA"}}, None, "not a readable"),
        ({"extra": {"sample_rate": 9000}, "response_format": "mp3"}, None, "9000 Hz"),
    ],
)
def test_a_bad_request_raises_the_usual_exception(sdk, stream_format, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as raised:
        speak(sdk, stream_format=stream_format, **fields)
    assert raised.value.body.keys() == {"message", "type", "param", "code"}
    assert (raised.value.type, raised.value.param) == ("invalid_request_error", param)


def test_other_statuses_raise_their_exceptions(sdk):
    with pytest.raises(openai.NotFoundError):
        sdk.embeddings.create(model="any", input=SHORT)
    with pytest.raises(openai.ConflictError, match="built in") as raised:
        sdk.audio.voices.create(name="slt", consent="given", audio_sample=CLIP_PATH)
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"
