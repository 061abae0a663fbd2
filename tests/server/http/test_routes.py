"""The HTTP routes that the OpenAI SDK does not reach."""

import re

import httpx
import pytest

from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.version import VERSION
from tests.speech_checks import (
    CLIP_PATH,
    SENTENCE,
    SHORT,
    TRANSCRIPT,
    assert_says_the_sentence,
    assert_sounds_like_speech,
)

CLIP = {"prompt_wav": ("prompt_wav", CLIP_PATH.read_bytes(), "application/octet-stream")}


@pytest.fixture(scope="module")
def http(torch_server):
    with httpx.Client(base_url=f"http://{torch_server.http_address}", timeout=300) as http:
        yield http


def test_health_names_what_runs(http):
    health = http.get("/health").raise_for_status().json()
    assert (health["status"], health["backend"], health["device"]) == ("ok", "torch", "cpu")
    assert (health["vocoder_dtype"], health["clip_device"]) == ("float32", "cpu")
    assert (health["has_plain_ops"], health["fallbacks"]) == (False, [])


def test_the_version_is_told_on_both_ports(http, torch_server):
    assert http.get("/health").json()["version"] == VERSION
    assert http.get("/openapi.json").json()["info"]["version"] == VERSION
    assert f'cosyvoice_build_info{{version="{VERSION}"}} 1.0' in http.get("/metrics").text
    with Client(torch_server.address) as client:
        assert client.info().version == VERSION


def test_the_openapi_page_loads_only_from_this_server(http):
    page = http.get("/docs").text
    links = re.findall(r"(?:href=|src=|url: )[\"']([^\"']+)", page)
    assert "/openapi.json" in links and "://" not in page
    for link in links:
        assert re.match(r"/\w", link) and http.get(link).status_code == 200
    paths = http.get("/openapi.json").json()["paths"]
    assert {"/v1/audio/speech", "/v1/audio/voices", "/inference_instruct2"} <= paths.keys()


def test_voices_are_added_listed_replaced_and_removed(http):
    def add(**fields):
        form = {"name": "团队/Ann", **fields}
        return http.post("/v1/audio/voices", data=form, files={"audio_sample": CLIP["prompt_wav"]})

    def listed():
        return {voice["id"]: voice for voice in http.get("/v1/audio/voices").json()["data"]}

    assert "no transcript" in add().json()["warnings"][0]
    assert add().status_code == 409
    assert add(ref_text=TRANSCRIPT, replace="true").status_code == 200
    assert listed()["团队/Ann"]["transcript"] == TRANSCRIPT
    assert listed()["slt"]["is_default"]
    assert http.delete("/v1/audio/voices/团队%2FAnn").json()["deleted"]
    assert "团队/Ann" not in listed()
    assert http.delete("/v1/audio/voices/团队%2FAnn").status_code == 404
    assert http.delete("/v1/audio/voices/slt").status_code == 400


def test_a_clip_is_checked_without_being_stored(http):
    def check(clip):
        return http.post("/v1/audio/voices/check", files={"audio_sample": clip})

    before = http.get("/v1/audio/voices").json()
    checked = check(CLIP["prompt_wav"]).json()
    assert checked["prompt_seconds"] > 1 and "no transcript" in checked["warnings"][0]
    assert check(b"not audio").status_code == 400
    assert before["can_store"] and http.get("/v1/audio/voices").json() == before


def test_upstreams_routes_have_a_code_for_nothing_to_speak(http):
    reply = http.post("/inference_sft", data={"spk_id": "awb", "tts_text": "..."})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "nothing_to_speak")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe\xfd",
        b'{"input": "a\\ud800b"}',
        b'{"input": "Hi", "speed": NaN}',
    ],
)
def test_a_malformed_body_is_a_bad_request(http, body):
    headers = {"content-type": "application/json"}
    reply = http.post("/v1/audio/speech", content=body, headers=headers)
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


def test_upstreams_get_with_a_body_gives_16_bit_speech(http):
    form = {"tts_text": SENTENCE, "prompt_text": TRANSCRIPT}
    reply = http.request("GET", "/inference_zero_shot", data=form, files=CLIP)
    assert_says_the_sentence(from_pcm(reply.raise_for_status().content, "pcm_s16"))


@pytest.mark.parametrize(
    ("method", "route", "form", "files"),
    [
        ("GET", "sft", {"spk_id": "awb"}, None),
        ("POST", "cross_lingual", {"stream": "true"}, CLIP),
        ("POST", "instruct", {"spk_id": "awb", "instruct_text": "Be calm."}, None),
        ("POST", "instruct2", {"instruct_text": "Be calm.<|endofprompt|>"}, CLIP),
    ],
)
def test_upstreams_other_routes_speak(http, method, route, form, files):
    reply = http.request(
        method, f"/inference_{route}", data={"tts_text": SHORT, **form}, files=files
    )
    assert_sounds_like_speech(from_pcm(reply.raise_for_status().content, "pcm_s16"))


@pytest.mark.parametrize(
    ("route", "form", "files", "status", "cause"),
    [
        ("sft", {}, None, 422, "spk_id: Field required"),
        ("cross_lingual", {"prompt_wav": str(CLIP_PATH)}, None, 422, "prompt_wav"),
        ("sft", {"spk_id": "nobody"}, None, 400, "no voice 'nobody'"),
        ("sft", {"spk_id": "awb", "speed": "0"}, None, 400, "speed must be"),
        ("cross_lingual", {}, {"prompt_wav": b"not audio"}, 400, "not a readable"),
    ],
)
def test_upstreams_routes_refuse_before_the_headers(http, route, form, files, status, cause):
    reply = http.post(f"/inference_{route}", data={"tts_text": SHORT, **form}, files=files)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]
