"""The page in Chinese."""

import re
from pathlib import Path

from playwright.sync_api import expect

from cosyvoice_vllm.server import page as page_package
from tests.server.page.actions import PHONE, expect_alert, options_sent, press, upload

FOLDER = Path(page_package.__file__).parent
# Every text and label of the page, whether or not it is shown now.
WORDS = """() => [...document.body.querySelectorAll(":not(noscript, #voice *)")]
    .flatMap((node) => [
        node.childElementCount ? "" : node.textContent,
        ...["placeholder", "aria-label", "label"].map((name) => node.getAttribute(name) ?? ""),
    ]).join(" ")"""


def test_every_phrase_has_its_chinese_and_none_is_left_over(page):
    chinese = page.evaluate("import('./page/chinese.js').then(({ CHINESE }) => CHINESE)")
    scripts = "".join(path.read_text() for path in FOLDER.glob("*.js"))
    phrases = {re.sub(r"\$\{.*?\}", "{}", text) for text in re.findall(r"\bt`(.*?)`", scripts)}
    assert phrases - chinese.keys() == set()
    html = (FOLDER / "index.html").read_text()
    assert [phrase for phrase in chinese.keys() - phrases if phrase not in html] == []
    assert all(chinese[phrase].count("{}") == phrase.count("{}") for phrase in phrases)


def test_a_chinese_browser_gets_the_page_in_chinese(visit, torch_server):
    page = visit(f"http://{torch_server.http_address}/", locale="zh-CN", viewport=PHONE)
    opened = options_sent(page)
    expect(page.get_by_label("音色", exact=True)).to_contain_text("slt")
    expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
    english = set(re.findall("[A-Za-z]+", page.evaluate(WORDS)))
    assert english == {"cosyvoice", "vllm", "API", "Ctrl", "Enter"}

    upload(page, data=b"")
    expect_alert(page, "音频文件是空的。", "#voice")
    page.get_by_label("风格").select_option(label="四川话")
    page.get_by_label("随机种子").fill("４２")
    page.get_by_label("文本", exact=True).fill("Yes.")
    press(page, "朗读")
    expect(page.get_by_role("status")).to_contain_text("已完成。")
    assert (opened[0]["instruction"], opened[0]["seed"]) == ("请用四川话表达。", 42)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
