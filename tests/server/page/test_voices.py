"""Making, keeping and removing voices on the page."""

import base64
import io

import numpy as np
import soundfile
from playwright.sync_api import expect

from cosyvoice_vllm.client import Client
from cosyvoice_vllm.voices.limits import LONG_PROMPT_SECONDS
from tests.server.page.actions import (
    CLIP,
    PHONE,
    TRANSCRIPT,
    button,
    double_tap,
    expect_alert,
    options_sent,
    places,
    press,
    speak,
    upload,
)

ODD_NAME = "<img src=x onerror=alert(1)> é/?#%"


def silence(seconds):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(int(16000 * seconds)), 16000, format="wav")
    return file.getvalue()


def test_an_uploaded_clip_speaks_without_jargon(page):
    opened = options_sent(page)
    upload(page)
    expect(page.locator("#clip")).to_be_visible()
    speak(page, "Yes.")
    expect(page.get_by_role("status")).to_contain_text("Done.")
    assert "transcript" not in page.locator("main").inner_text()
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    speak(page, "Yes.")
    expect(button(page, "Download")).to_be_enabled()
    assert base64.b64decode(opened[1]["reference_audio"]) == CLIP.read_bytes()
    assert opened[1]["reference_text"] == TRANSCRIPT


def test_a_recorded_voice_speaks(page):
    opened = options_sent(page)
    page.context.grant_permissions(["microphone"])
    press(page, "Record a voice")
    expect(page.locator("#voice-note")).to_contain_text("Say a sentence")
    page.wait_for_timeout(3000)  # the length of the recording
    double_tap(page, "Stop recording")
    expect(page.locator("#clip")).to_be_visible()
    expect(button(page, "Record a voice")).to_be_visible()
    speak(page, "Yes.")
    expect(page.locator("#first-audio:has-text('ms'), #error:not(:empty)")).to_be_visible()
    assert page.locator("#error").inner_text() == ""
    assert b"webm" in base64.b64decode(opened[0]["reference_audio"])[:64]


def test_a_saved_voice_outlives_a_reload_and_its_name_stays_text(page, torch_server):
    menu, opened = page.get_by_label("Voice", exact=True), options_sent(page)
    upload(page, ODD_NAME)
    expect(page.get_by_label("Name")).to_have_value(ODD_NAME)
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    page.get_by_label("Name").press("Enter")
    expect(menu).to_have_value(ODD_NAME)
    expect(page.locator("#clip")).to_be_hidden()
    assert page.locator("main img").count() == 0

    page.reload()
    expect(button(page, "Remove voice")).to_be_hidden()
    menu.select_option(ODD_NAME)
    speak(page, "Yes.")
    expect(button(page, "Download")).to_be_enabled()
    assert [options["voice"] for options in opened] == [ODD_NAME]
    with Client(torch_server.address) as client:
        page.once("dialog", lambda dialog: dialog.dismiss())
        press(page, "Remove voice")
        assert {voice.name: voice.transcript for voice in client.voices()}[ODD_NAME] == TRANSCRIPT
        page.once("dialog", lambda dialog: dialog.accept())
        with page.expect_response("**/voices"):
            press(page, "Remove voice")
        expect(menu).not_to_contain_text(ODD_NAME)
        page.evaluate("import('./page/voices.js').then(({ listVoices }) => listVoices())")
        expect(page.locator("#voice-note")).to_have_text(f"Removed “{ODD_NAME}”.")
        assert ODD_NAME not in [voice.name for voice in client.voices()]
    expect(page.get_by_role("alert")).to_have_text("")


def test_a_bad_clip_is_refused_when_it_is_chosen(page):
    page.set_viewport_size(PHONE)
    num_voices = page.locator("#voice option").count()
    for data, words in [
        (b"no" * 99, "The clip is not a readable WAV"),
        (b"", "The clip is empty."),
        (silence(2), "The clip is silent. Check the microphone"),
        (silence(0.1), "the minimum is 0.5 s."),
    ]:
        upload(page, data=data)
        expect_alert(page, words, "#voice")
    assert page.locator("#voice option").count() == num_voices


def test_a_refused_name_or_transcript_loses_nothing_and_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    upload(page, "n" * 200)
    for name, words in [(" ", "Give the voice a name"), ("slt", "already a voice with that name")]:
        page.get_by_label("Name").fill(name)
        press(page, "Save voice")
        expect_alert(page, words, "#name")
    page.get_by_label("What the clip says").fill(TRANSCRIPT * 9)
    speak(page, "Yes.")
    expect_alert(page, "The clip is too short for these words.", "#transcript")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    press(page, "Discard clip")
    expect(page.locator("#voice")).not_to_contain_text("nnn")


def test_the_list_follows_the_server(page, torch_server):
    menu = page.get_by_label("Voice", exact=True)
    page.clock.install()
    page.reload()
    menu.select_option("slt")
    with Client(torch_server.address) as client:
        client.add_voice("from elsewhere", CLIP.read_bytes())
        page.clock.fast_forward(16_000)
        expect(menu).to_contain_text("from elsewhere")
        expect(menu).to_have_value("slt")
        menu.select_option("from elsewhere")
        client.remove_voice("from elsewhere")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect_alert(page, "The voice “from elsewhere” is no longer on the server.", "#voice")
    expect(menu).not_to_contain_text("from elsewhere")


def test_stop_stops_a_preview(page):
    upload(page)
    expect(page.locator("#clip")).to_be_visible()
    page.evaluate("preview.loop = true; preview.play()")
    press(page, "Stop")
    expect(button(page, "Stop")).to_be_disabled()
    assert page.evaluate("preview.paused")


def test_a_double_tap_on_discard_leaves_the_microphone_off(page):
    page.set_viewport_size(PHONE)
    page.evaluate("navigator.mediaDevices.getUserMedia = async () => { window.listens = true; }; 0")
    before = places(page, "record", "upload")
    upload(page)
    expect(page.locator("#clip")).to_be_visible()
    assert places(page, "record", "upload") == before
    # The first tap also clears this alert, which moves the record buttons up under the finger.
    speak(page, " ")
    expect_alert(page, "Type some text first.", "#text")
    page.on("filechooser", lambda _: page.evaluate("window.listens = true"))
    double_tap(page, "Discard clip")
    expect(page.locator("#clip")).to_be_hidden()
    assert page.evaluate("window.listens") is None


def test_a_recording_ends_before_it_is_long_enough_for_a_warning(page):
    seconds = page.evaluate("import('./page/recorder.js').then(({ MAX_SECONDS }) => MAX_SECONDS)")
    assert seconds < LONG_PROMPT_SECONDS
