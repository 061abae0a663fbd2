"""What a person does on the page, and sees there."""

import json

from playwright.sync_api import expect

from tests.paths import DEMO

CLIP = DEMO / "prompts" / "slt.wav"
TRANSCRIPT = CLIP.with_suffix(".txt").read_text().strip()
PHONE = {"width": 320, "height": 568}

expect.set_options(timeout=60_000)  # bounds a failing test; it is no measure of speed


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def double_tap(page, name):
    """Taps twice at one point of the screen, whatever lies there after the first tap."""
    button(page, name).scroll_into_view_if_needed()
    box = button(page, name).bounding_box()
    page.mouse.dblclick(box["x"] + 8, box["y"] + box["height"] / 2, delay=50)


def places(page, *ids):
    """Where elements lie on the page, however far it is scrolled."""
    box = "(e) => [e.offsetLeft, e.offsetTop, e.offsetWidth]"
    return [page.locator(f"#{name}").evaluate(box) for name in ids]


def speak(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    press(page, "Speak")


def options_sent(page):
    opened = []

    def note(frame):
        if options := json.loads(frame).get("options"):
            opened.append(options)

    page.on("websocket", lambda socket: socket.on("framesent", note))
    return opened


def upload(page, name="clip.wav", data=None):
    data = CLIP.read_bytes() if data is None else data
    page.set_input_files("#file", {"name": name, "mimeType": "audio/wav", "buffer": data})


def expect_alert(page, words, beside):
    """The message must be in view, together with its cause."""
    alert, cause = page.get_by_role("alert"), page.locator(beside)
    expect(alert).to_contain_text(words)
    expect(alert).to_be_in_viewport(ratio=0.99)
    expect(cause).to_be_in_viewport()
    box = cause.bounding_box()
    assert 0 <= alert.bounding_box()["y"] - box["y"] - box["height"] < 130
