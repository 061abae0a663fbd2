"""Speaking on the page."""

import re
from itertools import groupby

import pytest
import soundfile
from playwright.sync_api import expect

from cosyvoice_vllm.client import Client
from tests.listening import SENTENCES, error_rate, transcribe
from tests.paths import ROOT
from tests.server.page.actions import (
    PHONE,
    button,
    double_tap,
    expect_alert,
    options_sent,
    places,
    press,
    speak,
)
from tests.waiting import is_idle, wait_until

# Plays chunks through the page's player on a clock that the test sets, and renders the result.
RENDER = """async (arrivals) => {
    const context = new OfflineAudioContext(1, 96000, 24000);
    let now = 0;
    Object.defineProperty(context, "currentTime", { get: () => now });
    window.AudioContext = function () { return context; };
    const player = new (await import("./page/player.js")).Player();
    for (const [time, length] of arrivals) {
        now = time;
        player.add(new Int16Array(length).fill(16384));
    }
    return [player.numGaps, [...(await context.startRendering()).getChannelData(0)].join()];
}"""
# Notes each marked word, with the text before it.
WATCH_MARKS = """() => {
    window.marks = [];
    const copy = document.getElementById("marked");
    new MutationObserver(() => {
        const mark = copy.querySelector("mark");
        if (mark) marks.push([mark.previousSibling.data, mark.textContent]);
    }).observe(copy, { childList: true });
}"""
# Marks a text's last word. Gives the heights of the box and of its copy, and the mark's place.
MARK_LAST_WORD = """async () => {
    const [box, copy] = ["text", "marked"].map((id) => document.getElementById(id));
    const marker = new (await import("./page/marker.js")).Marker(box, copy);
    const end = [...box.value].length;
    box.scrollTop = 0;
    marker.begin(box.value);
    marker.add([{ text_start: end - 3, text_end: end, sample_start: 0 }]);
    marker.move(1);
    const top = (element) => element.getBoundingClientRect().top;
    const place = (top(copy.querySelector("mark")) - top(box)) / box.clientHeight;
    return [box.scrollHeight, copy.scrollHeight, place];
}"""


def test_a_typed_sentence_is_played_drawn_and_downloaded(page):
    drawing = "document.querySelector('canvas').toDataURL()"
    blank = page.evaluate(drawing)
    page.get_by_label("Voice", exact=True).select_option("slt")
    page.get_by_label("Text", exact=True).press_sequentially(SENTENCES[5])
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_have_text("Done.")
    assert page.locator("#first-audio").inner_text().endswith(" ms")
    assert page.evaluate(drawing) != blank

    with page.expect_download() as download:
        press(page, "Download")
    samples, rate = soundfile.read(download.value.path(), dtype="float32")
    assert float(page.locator("#length").inner_text()[:-2]) == pytest.approx(
        len(samples) / rate, abs=0.051
    )
    assert error_rate(SENTENCES[5], transcribe(samples, rate)) <= 0.4


def test_chunks_join_without_a_gap_and_a_late_one_is_counted(page):
    arrivals = [(0.013, 7001), (0.2, 4803), (0.41, 9999), (2.0, 480)]
    num_gaps, rendered = page.evaluate(RENDER, arrivals)
    runs = [(float(value), len(list(run))) for value, run in groupby(rendered.split(","))]
    assert [run for run in runs if run[0]] == [(0.5, 7001 + 4803 + 9999), (0.5, 480)]
    assert num_gaps == 1


def test_the_word_being_spoken_is_marked(page):
    text = "😀 It is $12.50, <b>thank</b> you."
    page.evaluate(WATCH_MARKS)
    speak(page, text)
    expect(page.get_by_role("status")).to_contain_text("Done.")
    marks = page.evaluate("marks")
    assert all(text.startswith(before + word) for before, word in marks)
    starts = [len(before) for before, _ in marks]
    assert starts == sorted(set(starts))
    assert {"$12.50,", "you."} <= {word for _, word in marks}
    assert page.locator("mark, main b").count() == 0


def test_the_mark_follows_a_long_text(page):
    page.set_viewport_size(PHONE)
    page.get_by_label("Text", exact=True).fill(
        "\n".join([*SENTENCES, "x" * 99, "你好" * 40, "end"])
    )
    box_height, copy_height, place = page.evaluate(MARK_LAST_WORD)
    assert box_height == copy_height
    assert 0 < place < 1


def test_stop_ends_the_work_on_the_server_and_a_part_is_called_a_part(page, torch_server):
    page.set_viewport_size(PHONE)
    opened, before = options_sent(page), places(page, "speak", "stop", "download")
    speak(page, " ".join(SENTENCES * 20))
    expect(page.get_by_role("status")).to_have_text("Speaking…")
    expect(button(page, "Download")).to_be_disabled()
    press(page, "Stop")
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    expect(button(page, "Speak")).to_be_focused()
    assert places(page, "speak", "stop", "download") == before
    double_tap(page, "Stop")
    assert len(opened) == 1
    with Client(torch_server.address) as client:
        wait_until(lambda: is_idle(client))

    with page.expect_download() as download:
        press(page, f"Download the first {page.locator('#length').inner_text()}")
    assert download.value.suggested_filename == "speech-partial.wav"


def test_errors_are_in_plain_words_beside_their_cause(page):
    page.set_viewport_size(PHONE)
    speak(page, " ")
    expect_alert(page, "Type some text first.", "#text")
    speak(page, "... !!!")
    expect_alert(page, "There are no words to speak in this text.", "#text")
    page.get_by_label("How to say it").fill("Speak softly. " * 500)
    speak(page, "Yes.")
    expect_alert(page, "Describe how to say it in fewer words.", "#instruction")
    page.get_by_label("How to say it").clear()
    page.get_by_label("Seed").fill("-1")
    press(page, "Speak")
    expect_alert(page, "A seed is a whole number", "#seed")


def test_too_long_a_text_is_called_that(page):
    # Laying out so much text would take the browser long.
    page.evaluate("Object.defineProperty(text, 'value', { value: 'Go. '.repeat(1_000_001) })")
    press(page, "Speak")
    expect_alert(page, "The text is too long. Speak it in parts.", "#text")


def test_the_seed_that_is_shown_gives_the_same_audio_again(page):
    def audio():
        speak(page, "Yes.")
        with page.expect_download() as download:
            press(page, "Download")
        return soundfile.read(download.value.path())[0]

    sent = options_sent(page)
    first = audio()
    seed = int(page.locator("#seed-used").inner_text())
    page.get_by_label("Seed").fill(str(seed))
    assert audio() == pytest.approx(first, abs=0.01)  # timing decides where chunks join
    page.get_by_label("Seed").fill(str(seed + 1))
    audio()  # two seeds may well say one word alike, so the requests show the difference
    assert [options["seed"] for options in sent] == [seed, seed, seed + 1]


def test_a_picked_style_is_an_instruction_that_the_manual_lists(page):
    style, instruction = page.get_by_label("Style"), page.get_by_label("How to say it")
    style.select_option(label="Happy")
    expect(instruction).to_have_value("请非常开心地说一句话。")
    instruction.fill("Whisper.")
    expect(style).to_have_value("")
    style.select_option(label="Plain")
    expect(instruction).to_have_value("")

    manual = (ROOT / "docs" / "voices.md").read_text()
    offered = style.locator("optgroup option").evaluate_all("all => all.map((o) => o.value)")
    assert len(offered) == 25
    for words in offered:
        assert re.sub("^请用(..)话表达。", r"\1话", words) in manual
