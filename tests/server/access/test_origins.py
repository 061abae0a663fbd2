"""Other sites' pages, and a server without a key."""

import grpc
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.server.origins import Origins
from tests.server.access.keys import KEY, bearer

SITE = "https://site.example"
VOICES = "/v1/audio/voices"
PREFLIGHT = {
    "Origin": SITE,
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization",
}


@pytest.mark.parametrize("origin", [SITE, "null", "http://127.0.0.1:1", "http://localhost"])
def test_another_origin_can_neither_post_a_form_nor_open_a_socket(keyless, origin):
    form = {"tts_text": "Yes.", "spk_id": "slt"}
    reply = keyless.http.post("/inference_sft", data=form, headers={"Origin": origin})
    assert reply.status_code == 403
    assert "--allow-origin" in reply.json()["error"]["message"]
    assert "Access-Control-Allow-Origin" not in reply.headers
    with pytest.raises(InvalidStatus, match="403"), connect(keyless.socket_url, origin=origin):
        pass


def test_grpc_refuses_another_origin(keyless):
    with grpc.insecure_channel(keyless.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/cosyvoice.CosyVoice/RegisterSpk")(b"", metadata=[("origin", SITE)])
    assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1:9", "[::1]:8000", "tts.localhost"])
def test_the_servers_own_page_is_served(keyless, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert keyless.http.get(VOICES, headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["site.example:8000", "localhost.example", "127.0.0.1.example"])
def test_a_name_that_was_pointed_at_loopback_is_refused(keyless, host):
    for path in (VOICES, "/health", "/"):
        assert keyless.http.get(path, headers={"Host": host}).status_code == 403


def test_an_allowed_origin_gets_in_and_so_does_its_name(start):
    server = start(origins=Origins(["HTTPS://Site.example:443/"]))
    reply = server.http.get(VOICES, headers={"Origin": SITE, "Host": "site.example"})
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, SITE)
    with connect(server.socket_url, origin=SITE) as socket:
        assert socket.response.status_code == 101
    assert server.http.get(VOICES, headers={"Origin": f"{SITE}:8443"}).status_code == 403


def test_a_preflight_needs_no_key_and_a_refusal_is_readable(start):
    server = start(api_keys=[KEY], origins=Origins(["*"]))
    assert server.http.options(VOICES, headers=PREFLIGHT).status_code == 200
    reply = server.http.get(VOICES, headers={"Origin": SITE})
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (401, "*")


def test_a_server_with_a_key_or_an_open_address_answers_to_any_name(start, locked):
    headers = {"Host": "tts.example", **bearer(KEY)}
    opened = start(origins=Origins(is_local=False))
    assert opened.http.get(VOICES, headers=headers).status_code == 200
    assert opened.http.get(VOICES, headers={"Origin": SITE}).status_code == 403
    assert locked.http.get(VOICES, headers=headers).status_code == 200


@pytest.mark.parametrize("origin", ["site.example", f"{SITE}/page", "null", f"{SITE},{SITE}"])
def test_what_is_not_an_origin_cannot_be_allowed(origin):
    with pytest.raises(ConfigurationError, match="not an origin"):
        Origins([origin])
