"""The page with a server that is locked, full, frozen or gone."""

import base64
import signal

import pytest
from playwright.sync_api import expect

from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.listening import Tls
from cosyvoice_vllm.server.server import Server
from tests.listening import SENTENCES
from tests.rig import Rig
from tests.server.access.keys import KEY
from tests.server.page.actions import (
    PHONE,
    button,
    expect_alert,
    options_sent,
    press,
    speak,
    upload,
)
from tests.waiting import is_idle, wait_until


@pytest.fixture
def restart(synthesizer):
    """Starts a server without a voice store, in place of the one before and on its port."""
    servers = []

    def restart(is_loaded=True, **access):
        port = int(servers[0].http_address.split(":")[1]) if servers else 0
        if servers:
            servers.pop().stop()
        servers.append(Server("127.0.0.1", 0, port, access=Access(**access)))
        if is_loaded:
            restart.load()
        return f"{'https' if 'tls' in access else 'http'}://{servers[0].http_address}/"

    restart.load = lambda: servers[0].serve(synthesizer._engine)
    yield restart
    servers[0].stop()


def use_key(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Use key")


def expect_speech(page):
    speak(page, "Yes.")
    expect(button(page, "Download")).to_be_enabled()
    expect(page.locator("#error")).to_be_empty()


def test_the_page_asks_for_the_key_and_speaks_over_tls(visit, restart, pem):
    page = visit(restart(api_keys=[KEY], tls=Tls(pem.cert, pem.key)), viewport=PHONE)
    use_key(page, "wrong")
    expect_alert(page, "That key is not valid.", "#key")
    use_key(page, "clé")
    expect_alert(page, "only English letters", "#key")
    use_key(page, f" {KEY} ")
    expect(page.locator("#voice")).to_contain_text("slt")
    expect(page.get_by_label("API key")).to_be_hidden()
    expect_speech(page)


def test_a_key_that_the_server_gains_or_changes_is_asked_for(visit, restart):
    page = visit(restart(), viewport=PHONE)
    expect(page.locator("#voice")).to_contain_text("slt")
    page.route("**/voices", lambda route: route.abort())  # or a refresh could find it out first
    for key, words in [(KEY, "This server needs an API key."), ("new", "That key is not valid.")]:
        restart(api_keys=[key])
        speak(page, "Yes.")
        expect_alert(page, words, "#key")
        page.unroute("**/voices")
        use_key(page, key)
        expect_speech(page)
        page.route("**/voices", lambda route: route.abort())


def test_the_key_form_leaves_the_cursor_in_the_text(visit, restart):
    page = visit(restart())
    expect(page.locator("#voice")).to_contain_text("slt")
    page.keyboard.type("Half a ")
    restart(api_keys=[KEY])
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_label("API key")).to_be_visible()
    page.keyboard.type("sentence.")
    expect(page.get_by_label("Text", exact=True)).to_have_value("Half a sentence.")
    expect(page.get_by_label("API key")).to_have_value("")


def test_a_clip_is_kept_while_the_server_is_gone_or_wants_a_key(visit, restart):
    page = visit(restart(), permissions=["microphone"])
    opened = options_sent(page)
    expect(page.locator("#voice")).to_contain_text("slt")
    page.route("**/check", lambda route: route.abort(), times=1)
    upload(page, "first.wav")
    expect_alert(page, "The server cannot be reached.", "#voice")
    expect(page.locator("#voice-note")).to_contain_text("The clip is kept")

    press(page, "Record a voice")
    restart(api_keys=[KEY])
    page.wait_for_timeout(2000)  # the length of the recording
    press(page, "Stop recording")
    expect_alert(page, "This server needs an API key.", "#key")
    use_key(page, KEY)
    expect_speech(page)
    assert b"webm" in base64.b64decode(opened[0]["reference_audio"])[:64]
    expect(page.locator("#voice")).to_contain_text("first.wav")


def test_a_model_that_loads_is_waited_for_however_long_it_takes(visit, restart):
    page = visit(restart(is_loaded=False))
    page.clock.install()
    page.reload()
    expect(page.locator("#voice-note")).to_contain_text("The model is still loading.")
    speak(page, "Yes.")
    for milliseconds in (3000, 120_000):
        page.evaluate("document.getElementById('status').textContent = ''")
        page.clock.fast_forward(milliseconds)
        expect(page.get_by_role("status")).to_contain_text("The model is still loading.")
    restart.load()
    expect(button(page, "Download")).to_be_enabled()
    expect(page.locator("#voice")).to_contain_text("slt")
    expect(page.locator("#voice-note")).to_be_empty()
    expect(page.locator("#error")).to_be_empty()


def test_a_key_that_may_not_store_is_told_so_and_keeps_the_clip(visit, restart, tmp_path):
    callers = tmp_path / "callers.toml"
    callers.write_text(f'[browser]\nkeys = ["{KEY}"]\ncan_store = false\n')
    page = visit(restart(callers_file=callers))
    use_key(page, KEY)
    upload(page)
    expect(page.locator("#clip")).to_contain_text("This server does not keep voices for this key.")
    expect(button(page, "Save voice")).to_be_hidden()

    page.evaluate("saving.hidden = false")  # as if the key had lost the right since the listing
    press(page, "Save voice")
    expect_alert(page, "This key may not save or remove that voice.", "#name")
    expect(page.locator("#clip")).to_be_visible()


def test_a_server_without_a_store_says_so(visit, restart):
    page = visit(restart())
    upload(page)
    expect(page.locator("#clip")).to_contain_text("This server does not keep voices")
    expect(button(page, "Save voice")).to_be_hidden()
    expect_speech(page)


def test_a_full_server(visit):
    with Rig(Limits(max_streams=1, max_queue=0)) as rig:
        page = visit(f"http://{rig.server.http_address}/")
        with rig.client.stream(" ".join(SENTENCES * 20)) as other:
            next(other)
            speak(page, "Yes.")
            expect_alert(page, "The server is busy with other listeners. Try again", "#speak")
        wait_until(lambda: is_idle(rig.client))
        expect_speech(page)


def test_a_frozen_server_is_given_up_on_and_used_again(page, torch_server):
    torch_server.process.send_signal(signal.SIGSTOP)
    try:
        speak(page, "Yes.")
        expect_alert(page, "The server is not answering.", "#speak")
    finally:
        torch_server.process.send_signal(signal.SIGCONT)
    expect(button(page, "Stop")).to_be_disabled()
    expect_speech(page)


def test_a_live_server_that_sends_no_audio_is_waited_for_but_not_for_ever(page):
    page.route_web_socket("**/conversation", lambda route: None)
    page.clock.install()
    page.reload()
    speak(page, "Yes.")
    page.clock.fast_forward(3000)
    expect(page.get_by_role("status")).to_have_text("The server is busy. Still waiting for audio…")
    page.clock.fast_forward(60_000)
    expect_alert(page, "The server is not answering.", "#speak")


def test_a_lost_connection_is_reported(page):
    page.route_web_socket(
        "**/conversation", lambda route: route.on_message(lambda _: route.close())
    )
    page.reload()
    speak(page, "Yes.")
    expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
