"""The page of doubtful segments, in a browser that has no network."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import soundfile
from playwright.sync_api import expect

from tests.server.page.conftest import browser  # noqa: F401

HOSTILE = "Then <script>document.title='owned'</script> left & <img src=x> stayed."
PLAY = "async audio => { await audio.play(); return audio.duration; }"


def test_the_page_shows_and_plays_a_doubt_and_its_command_mends_it(
    browser,  # noqa: F811
    command,
    misreadings,
    tmp_path,
):
    """The commands run on another thread, since Playwright keeps an event loop on this one."""

    def run(*line):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(command, *line).result()

    Path("my <b>list.txt").write_text(f"Good morning.\n{HOSTILE}\nWe found three boats there.\n")
    misreadings[HOSTILE] = ["Then."] * 3
    misreadings["We found three boats there."] = ["We found boats there yesterday."] * 3
    flags = ["--out-dir", "out", "--join", "<i>all.wav", "--api-key", "secret", "--proofread"]
    run("batch", "my <b>list.txt", *flags)
    path = tmp_path / "<i>all.proofreading.html"
    assert "secret" not in path.read_text() + Path("out/.run.json").read_text()

    page = browser.new_context(offline=True).new_page()
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(path.as_uri())
    hostile, boats = page.locator("article").all()
    expect(hostile.locator(".text")).to_have_text(HOSTILE)
    expect(page.locator("script, img, b, i")).to_have_count(0)
    expect(boats.locator(".given mark")).to_have_text(["three", ""])
    expect(boats.locator(".heard mark")).to_have_text(["", "yesterday"])
    seconds = soundfile.info("out/000003.wav").duration
    start = soundfile.info("<i>all.wav").duration - seconds
    time, _, name = boats.locator("h2").inner_text().partition(" in ")
    assert name == "<i>all.wav"
    assert 0 <= start - float(time.removeprefix("00:00:")) < 0.101
    assert abs(boats.locator("audio").evaluate(PLAY) - seconds) < 0.2
    assert all(url.startswith(("file:", "data:")) for url in urls)

    _, folder, _, program, *arguments = shlex.split(boats.locator("code").inner_text())
    assert (tmp_path.samefile(folder), program) == (True, "cosyvoice-batch")
    assert run("batch", *arguments)[0] == 0
    page.reload()
    expect(page.locator("article .text")).to_have_text([HOSTILE])
