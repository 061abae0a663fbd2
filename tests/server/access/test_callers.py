"""Two teams on one real server, which speaks one stream at a time."""

import json
import re
import signal
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import httpx
import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import PermissionDeniedError, VoiceNotFoundError
from cosyvoice_vllm.audio import read_clip, to_pcm
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.proto.legacy_pb2 import (
    AsyncRequest,
    RegisterRequest,
    RegisterResponse,
    UpstreamRequest,
)
from cosyvoice_vllm.tools.launch import launch_server
from tests.paths import DEMO
from tests.server.access.keys import BRIEF, bearer, say
from tests.speech_checks import CLIP_PATH, SENTENCE, TRANSCRIPT
from tests.waiting import wait_until

CALLERS = """
[north]
keys = ["north-key"]
[south]
keys = ["south-key", "old-key"]
[kiosk]
keys = ["kiosk-key"]
can_store = false
"""
CLIP = CLIP_PATH.read_bytes()
VOICES = "/v1/audio/voices"
PAUSE = '<break time="100ms"/>'  # it needs the voice, but no time from the model


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    """The server, with north's voice `ann` stored."""
    folder = tmp_path_factory.mktemp("teams")
    (folder / "callers.toml").write_text(CALLERS)
    flags = ["--model-dir", DEMO, "--backend=torch", "--device=cpu", "--max-streams=1"]
    flags += ["--callers", folder / "callers.toml", "--voice-dir", folder / "voices"]
    flags += ["--api-key=default-key", "--admin-key=admin-key", "--hand-over"]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(launch_server([str(flag) for flag in flags], log))
        teams = SimpleNamespace(server=server, folder=folder, log=(folder / "log").read_text)
        for name in ("north", "south", "kiosk", "default", "admin"):
            setattr(teams, name, connections(stack, server, f"{name}-key"))
        teams.north.native.add_voice("ann", CLIP, TRANSCRIPT)
        yield teams
    assert server.process.returncode == 0 and "Traceback" not in teams.log()


def connections(stack, server, key):
    channel = stack.enter_context(grpc.insecure_channel(server.address))
    http = httpx.Client(base_url=f"http://{server.http_address}", headers=bearer(key), timeout=300)
    url = f"ws://{server.http_address}/v1/audio/conversation"

    def legacy(method, *requests, metadata=()):
        call = channel.stream_stream(f"/cosyvoice.CosyVoice/{method}")
        messages = (request.SerializeToString() for request in requests)
        return list(call(messages, metadata=[("authorization", f"Bearer {key}"), *metadata]))

    return SimpleNamespace(
        native=stack.enter_context(Client(server.address, api_key=key, timeout=300)),
        http=stack.enter_context(http),
        legacy=legacy,
        socket=lambda: connect(url, additional_headers=bearer(key), proxy=None),
    )


def ways_to_use(team, voice):
    """Each speaks in the voice, or raises an error that holds the server's message."""

    def post(path, **body):
        reply = team.http.post(path, **body)
        if reply.is_error:
            raise VoiceNotFoundError(reply.json()["error"]["message"])

    def on_websocket():
        with team.socket() as socket:
            last = say(socket, PAUSE, voice=voice)
        if last["type"] != "finished":
            raise VoiceNotFoundError(last["error"]["message"])

    native = team.native
    named = {"named": {"voice": voice}, "normalize": True}
    return [
        lambda: native.synthesize(PAUSE, voice=voice),
        lambda: native.synthesize(iter([PAUSE]), voice=voice),
        lambda: native.decode([[1, 2, 3]], voice=voice),
        lambda: native.convert(CLIP, voice=voice, output="tokens"),
        lambda: native.fingerprint("Yes.", voice=voice),
        lambda: native.rollout("Yes.", voice=voice, max_tokens=2),
        lambda: native.score("Yes.", [[1, 2]], voice=voice),
        lambda: team.legacy("Inference", UpstreamRequest(sft={"voice": voice, "text": PAUSE})),
        lambda: team.legacy("Inference", AsyncRequest(text=PAUSE, **named)),
        lambda: team.legacy("StreamInference", AsyncRequest(**named), AsyncRequest(text=PAUSE)),
        lambda: post("/v1/audio/speech", json={"input": PAUSE, "voice": voice}),
        lambda: post("/inference_sft", data={"tts_text": PAUSE, "spk_id": voice}),
        on_websocket,
    ]


def test_a_voice_speaks_for_its_owner_alone_on_every_transport(teams):
    for use in ways_to_use(teams.north, "ann"):
        use()
    for other in (teams.south, teams.default):
        for use in ways_to_use(other, "ann"):
            with pytest.raises((VoiceNotFoundError, grpc.RpcError), match="no voice 'ann'"):
                use()


def test_another_caller_cannot_list_remove_or_replace_it(teams):
    south = teams.south
    assert "ann" in [voice["id"] for voice in teams.north.http.get(VOICES).json()["data"]]
    assert "ann" not in [voice["id"] for voice in south.http.get(VOICES).json()["data"]]
    assert "ann" not in [voice.name for voice in south.native.voices()]
    assert south.http.delete(f"{VOICES}/ann").status_code == 404
    with pytest.raises(VoiceNotFoundError):
        south.native.remove_voice("ann")

    before = teams.north.native.fingerprint("Yes.", voice="ann")
    clip = read_clip((DEMO / "prompts" / "awb.wav").read_bytes())
    samples = to_pcm(clip.samples, "pcm_f32")
    request = RegisterRequest(voice="ann", clip=samples, sample_rate=clip.sample_rate)
    assert RegisterResponse.FromString(*south.legacy("RegisterSpk", request)).voice == "ann"
    assert south.native.fingerprint("Yes.", voice="ann") != before
    assert south.http.delete(f"{VOICES}/ann").is_success
    assert teams.north.native.fingerprint("Yes.", voice="ann") == before
    changes = re.findall(r"voice='ann' change=(\w+) caller=(\w+)", teams.log())
    assert changes == [("added", "north"), ("added", "south"), ("removed", "south")]


def test_a_key_for_browsers_stores_nothing(teams):
    kiosk = teams.kiosk
    assert not kiosk.http.get(VOICES).json()["can_store"]
    reply = kiosk.http.post(VOICES, data={"name": "bob"}, files={"audio_sample": CLIP})
    assert reply.status_code == 403
    with pytest.raises(PermissionDeniedError):
        kiosk.native.add_voice("bob", CLIP, TRANSCRIPT)


def test_a_caller_sees_its_own_figures_and_the_admin_all(teams):
    for team in (teams.north, teams.south, teams.default):
        team.native.synthesize(PAUSE)

    def callers_in_metrics(team):
        return set(re.findall(r'caller="(\w+)"', team.http.get("/metrics").text))

    wait_until(lambda: callers_in_metrics(teams.admin) >= {"north", "south", "default"})
    assert callers_in_metrics(teams.south) == {"south"}
    assert callers_in_metrics(teams.default) == {"default"}
    totals = "\ncosyvoice_audio_seconds_total"
    assert totals in teams.default.http.get("/metrics").text
    assert totals not in teams.south.http.get("/metrics").text


def test_a_requests_own_id_reaches_the_log_and_no_key_does(teams):
    headers = {"X-Request-Id": "7 caller=north south-key"}
    teams.south.http.post("/v1/audio/speech", json={"input": PAUSE}, headers=headers)
    request = UpstreamRequest(sft={"voice": "slt", "text": PAUSE})
    teams.north.legacy("Inference", request, metadata=[("traceparent", "00-4bf9-00f0-01")])
    wait_until(lambda: re.search(r"caller=south .* trace=7%20caller%3Dnorth%20", teams.log()))
    wait_until(lambda: re.search(r"caller=north .* trace=00-4bf9-00f0-01\n", teams.log()))
    assert "-key" not in teams.log()


def test_a_caller_at_three_times_the_capacity_does_not_keep_the_first_free_place(teams):
    def wait_for_queue(length):
        line = f'cosyvoice_queue_depth{{priority="live"}} {length}.0'
        wait_until(lambda: line in teams.admin.http.get("/metrics").text)

    with ThreadPoolExecutor(3) as threads, ExitStack() as stack:

        def start(team):
            return stack.enter_context(team.native.stream(SENTENCE, min_tokens=1000))

        running = start(teams.north)
        next(running)
        backlog = [threads.submit(next, start(teams.north), None) for _ in range(2)]
        wait_for_queue(2)
        newcomer = threads.submit(next, start(teams.south), None)
        wait_for_queue(3)
        running.cancel()
        assert wait([*backlog, newcomer], return_when=FIRST_COMPLETED).done == {newcomer}
        assert newcomer.result().data


def test_sighup_withdraws_a_key_even_from_an_open_conversation(teams):
    def reload(text, message):
        (teams.folder / "callers.toml").write_text(text)
        teams.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: message in teams.log())

    with ExitStack() as stack:
        old = connections(stack, teams.server, "old-key")
        socket = stack.enter_context(old.socket())
        reload(CALLERS.replace("false", "'no'"), "callers.toml, line 8: can_store")
        assert say(socket, PAUSE)["type"] == "finished"
        reload(CALLERS.replace("old-key", "new-key"), "Read the callers from")
        socket.send(json.dumps({"type": "open", "utterance_id": "b", "options": BRIEF}))
        assert json.loads(socket.recv(60))["error"]["code"] == "invalid_api_key"
        assert old.http.get(VOICES).status_code == 401
        assert connections(stack, teams.server, "new-key").http.get(VOICES).is_success
