"""Dry runs of the kinds of files that users have reported. All cases are model-labelled.

A pattern that starts with "!" must not match the dry run, and any other must.
"""

import io
import json
import re
import unicodedata
import zipfile
from pathlib import Path

import pytest

from cosyvoice_vllm.narration.books import html_text
from tests.narration.files import docx, epub, srt

FIELD = Path(__file__).parent / "field"
CASES = [json.loads(line) for line in (FIELD / "cases.jsonl").read_text("utf-8").splitlines()]
ZH = "　　天还没亮，老周就挑着担子出了门。"
EN = "The ferry left before dawn, and nobody on the quay waved or called after it."
TWO = {"a.xhtml": f"<h1>Chapter 1</h1><p>{EN}</p>", "b.xhtml": "<h1>Chapter 2</h1><p>It sank.</p>"}
LISTED = {"a.xhtml": "Chapter 1", "b.xhtml": "Chapter 2"}
BOTH = ["== 1. Chapter 1.*ferry.*== 2. Chapter 2.*sank"]


@pytest.fixture
def check(command):
    def run(name, content, patterns, *flags):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        status, output, errors = command("narrate", name, "--dry-run", *flags)
        assert status == 0, errors
        for pattern in patterns:
            found = re.search(pattern.removeprefix("!"), output, re.IGNORECASE | re.DOTALL)
            assert bool(found) != pattern.startswith("!"), f"{pattern}\n{output}\n{errors}"
        return output

    return run


def cues(*texts):
    return srt(*((1 + 3 * index, text) for index, text in enumerate(texts)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.get("file", case["kind"]))
def test_reported_case(check, case):
    patterns = case["must_contain"] + [f"!{own}" for own in case["must_not_contain"]]
    if "file" in case:
        check(case["file"], (FIELD / case["file"]).read_bytes(), patterns, *case["args"])
    else:
        check("a.txt", case["text"], patterns, "--lang", case["lang"])


@pytest.mark.parametrize(
    ("texts", "patterns"),
    [
        (["WARNING: the doors are closing.", "WARNING: stand back."], ["warning.*warning"]),
        (["BE HOME BY 9:15.", "BE HOME BY 9:30."], ["home by nine.*home by nine"]),
        (["只有一个问题：钱从哪来", "关于GDP：我有话说", "注意：别动"], ["问题.*关于GDP.*注意"]),
        (["FBI: three letters.", "Here is the plan: run."], ["FBI.*plan"]),
        (["TOM: Hi.", "Well.", "So.", "Yes.", "TOM: Bye."], ["!\\tTOM", "Speaker TOM"]),
        (["小明：走吧", "小红：好", "小明：快点", "小红：来了"], ["\t走吧", "\t来了"]),
        (["Press [Enter] to go on.", "[Esc] closes it."], ["Enter.*Esc"]),
        (["He joined the agency (NASA) in May."], ["NASA"]),
        (["打开【声音】和[音乐]两项", "【重要通知】明天停水"], ["声音.*音乐.*重要通知"]),
        (["（其实我没走）", "(I never told her.)", "【设置】"], ["没走.*never.*设置"]),
        (["[音乐]", "（笑）你好", "【掌声】", "（敲门声）谁啊"], ["\t你好", "!音乐|笑|掌声|敲门"]),
        (["（声明）这不是广告", "Choose:\n[File]"], ["声明.*File"]),
        (["[door slams] Who is it?", "It is (laughs) me."], ["!door|laugh", "It is me"]),
        (["<Run> he said.", "Type {name} if x < 3 and y > 2."], ["Run.*name.*three.*two"]),
        (["Cut 00:01:02,000 to 00:01:09,500 out."], ["cut.*out"]),
        (["Lunch:\n12:00 -> 13:00 daily", "9:00 --> 10:00 is free"], ["daily.*free"]),
        (["3.5%", "涨了多少", "100!", "没想到", "iPhone 15"], ["百分之三点五.*一百.*十五"]),
        (["How many?", "25", "That many."], ["twenty five"]),
        (["好的　3点见", "别吃了\n小王", "共 25 人"], ["好的，三点见.*别吃了，小王.*共二十五人"]),
        (["我们今天要去\n北京，对吧？", "欢 迎 收 看"], ["要去北京.*欢迎收看"]),
        (["No.", "No.", "No. I won't."], ["No.*No.*No"]),
        (["I went down to the", "river to fish."], ["to the…\n00:00:04.000\triver"]),
        (["如果明天下雨，", "我们就不去了。"], ["下雨…\n"]),
    ],
)
def test_cues(check, texts, patterns):
    check("a.srt", cues(*texts), patterns)


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["I went with", "Anna to the", "river.", "It rained."], "I went with Anna to the river."),
        (["我们今天要去", "北京开会。"], "我们今天要去北京开会。"),
        (["today", "today we", "today we bake", "today we bake bread"], "today we bake bread."),
    ],
)
def test_adjoining_cues_of_one_sentence_are_spoken_as_one(check, texts, said):
    check("a.srt", srt(*enumerate(texts)), [f"00:00:00.000\t{said}\n"])


@pytest.mark.parametrize(
    "texts",
    [
        ["red sky", "red sky\nblue sea", "blue sea\ngreen hill"],
        ["red sky", "red sky\nblue sea", "red sky\nblue sea\ngreen hill", "blue sea\ngreen hill"],
        ["今天天气", "今天天气\n适合出门", "适合出门\n走走看看"],
    ],
)
def test_rolling_captions_are_spoken_once(check, texts):
    output = check("a.srt", srt(*enumerate(texts)), [])
    assert {output.count(line) for text in texts for line in text.split("\n")} == {1}


@pytest.mark.parametrize(
    ("times", "start"),
    [
        ("0:0:2,5 --> 0:0:4,0", "02.500"),
        ("00:00:02,0000 - -> 00:00:04, 000", "02.000"),
        ("00:00:02;000 --》 00:00:04;000", "02.000"),
        ("00:02,000-->00:04,000", "02.000"),
        ("00:00:02:250 -> 00:00:04:000", "02.250"),
        ("00: 00: 02, 000 —> 00: 00: 04, 000  X1:10 X2:20", "02.000"),
        ("００：００：０２，０００　－－＞　００：００：０４，０００", "02.000"),
        ("00:00:02。000 → 00：00：04。000", "02.000"),
        ("00:00:02,000 - 00:00:04,000", "02.000"),
        ("000:00:02,000 --> 000:00:04,000", "02.000"),
        ("-00:00:02,000 --> 00:00:04,000", "00.000"),
    ],
)
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_times_as_people_write_them(check, times, start, gap):
    text = gap.join(["1", times, "Hello.", "", "2", "00:00:06 --> 00:00:07", "7"])
    check("a.srt", text, [f"^00:00:{start}\tHello.\n00:00:06.000\tseven.\nExp"])


@pytest.mark.parametrize(
    "text",
    [
        cues("早上好\nGood morning.", "好\nOK.", "25\n25", "请进\nCome in,\nplease."),
        srt((1, "早上好"), (1, "Good morning."), (3, "请进"), (3, "Come in, please.")),
    ],
)
def test_a_bilingual_file_speaks_one_language(check, text):
    chinese = ["早上好.*请进", "!morning|OK|please|五.*五"]
    check("a.srt", text, chinese)
    check("a.srt", text, chinese, "--lang", "zh")
    check("a.srt", text, ["morning.*Come in, please", "![早好请]|five.*five"], "--lang", "en-GB")


@pytest.mark.parametrize(
    ("text", "patterns"),
    [
        ("He rolled a [6], and got rank [A].", ["a six.*rank A"]),
        ("获得【3】点经验和[B]级技能。\n[B]级已经很好了。", ["三点经验和B级.*已经很好"]),
        ("[1]\n\n按[2]键。", ["one|一", "按二键"]),
        ("他有[1]瓶药。\n[1]号选手上场了。", ["一瓶药.*一号选手"]),
        ("<Come here, child> it said. <No!>", ["Come here, child.*No!"]),
        ("<Break it> she said. <Time is short>", ["Break it.*Time is short"]),
        ("他到了山阴㊀。\n㊀ 旧县名。", ["山阴。", "!县名"]),
        ("屏幕上写着<Game Over>，还有<系统提示>。", ["Game Over.*系统提示", "!小于|大于"]),
        ("Press <b> or <a> now. It is <i>late</i>.", ["b.*a.* now. *.?It is late"]),
        ("Use the <think> tag.\n\nCome at nine.", ["think.*nine"]),
        (
            "<think>Plan it.\n\nMore.</think>\n\n# <b>Rain</b>\n\nIt fell.",
            ["1. Rain\n", "!plan|more"],
        ),
        ("He counted.\n\n1\n\n2\n\n3\n\nGo!", ["one.*two.*three.*Go"]),
        (f"{EN}\n\nThe number on the old door was\n\n42\n\nand she knocked.", ["forty two"]),
        (f"{EN[:-1]}\n\n10\n\n{EN[:-1]}\n\n11\n\nGo.", ["ten.*eleven"]),
        ("她问我几岁。\n\n18\n\n我撒了谎。", ["十八"]),
        (f"{EN}\n\n11\n\n{EN}\n\n12\n\n{EN}\n\n13\n\n{EN}", ["!eleven|twelve|thirteen"]),
        (f"Chapter 1\n\n{EN}\n\n1\n\n{EN}\n\n2\n\n{EN}\n\n3\n\n{EN}", ["two.*three"]),
        (
            "他是秀才〔1〕，也是船家〔2〕。\n〔1〕生员。\n〔2〕船夫。",
            ["秀才，也是船家。", "!生员|船夫"],
        ),
        ("秀才[注1]来了。\n\n注释：\n[注1] 生员。", ["秀才来了", "!生员|注"]),
        ("他是秀才（1），她不是。\n（1）生员。", ["秀才，她", "!生员"]),
        ("He was a cooper¹ then.\n\n¹ A maker of casks.", ["cooper then", "!casks"]),
        ("有两点：①早起，②锻炼。\n①早起最难。\n②锻炼其次。", ["一.?早起.*最难.*其次"]),
        (
            "Chapter 1\n\nA cooper[1] came.\n\nNotes\n\n1. A maker of casks.",
            ["cooper came", "!cask"],
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_marks_in_prose(check, name, text, patterns):
    if name == "a.md":  # there, one line break parts nothing, and "1." is a list's mark
        text = text.replace("\n", "\n\n").replace("1. A", "[1] A")
    check(name, text, patterns)


@pytest.mark.parametrize(
    ("opening", "patterns"),
    [
        ("She had no permission to leave.", ["permission"]),
        ("The publisher kept the copyright.\n\nBy Monday she had gone.", ["publisher.*Monday"]),
        ("Published in 1902, the book ruined him.", ["ruined"]),
        ("那年冬天很冷\n他没有回来", ["很冷.*回来"]),
        ("版权所有者是他。\n译者：我译了十年。", ["所有者.*十年"]),
        ("All rights reserved for the king, it said.", ["king"]),
        ("版权的事，他从来不管。", ["从来不管"]),
        ("《雾河》\n作者：老周", ["Title: 雾河\nAuthor: 老周", "^== 1. 第一章"]),
        ("雾河 作者: 老周\n\n这是一个老故事。", ["Author: 老周", "老故事", "!作者"]),
    ],
)
def test_what_stands_before_the_first_chapter(check, opening, patterns):
    check("a.txt", f"{opening}\n\n第一章 渡口\n{ZH}\n第二章 旧信\n{ZH}", patterns)


@pytest.mark.parametrize(
    "titles",
    [
        "第一回渡口|第二回夜雨，清晨|第三回谁来了？",
        "楔子|第壹章 渡口|第贰章：旧信|终章|番外一 猫|番外船家|后记",
        "【第一章】渡口|☆、第二章 旧信|正文 第三章 夜雨|第四章他来了|第五章 他走了。",
        "第一卷 风起 第一章 渡口|第一卷 风起 第二章 旧信",
        "第0001章 渡口|第0002章 旧信|第 3 章 夜雨",
        "序|1、渡口|2、旧信|3、夜雨|尾声",
        "一、渡口|二、旧信|三、夜雨",
        "001 渡口|002 旧信",
        "楔 子|01渡口|02旧信",
        "（一）|（二）",
        "1渡口|2旧信",
        "壹·渡口|贰·旧信",
        "01｜渡口|02｜旧信",
        "《雾河》第一章 渡口|《雾河》第二章 旧信",
        "第一卷第一章渡口|第一卷第二章旧信|第二卷第一章夜雨",
        "第一讲 渡口|第二讲 旧信",
        "卷一 渡口|卷二 旧信",
        "第1集 渡口|第2集 旧信",
        "第一节渡口|第二节旧信",
        "Chapter1 渡口|Chapter2 旧信",
    ],
)
def test_chinese_chapter_headings(check, titles):
    output = check("a.txt", "".join(f"{title}\n{ZH}\n" for title in titles.split("|")), [])
    assert re.findall(r"== \d+\. (.*)", output) == titles.split("|")


@pytest.mark.parametrize(
    "line",
    [
        "第三章写的是他的童年",
        "第三章，他一个字也没写出来！",
        "第二回合他赢了",
        "第一节课是数学",
        "第四节 比分被追平了！",
        "第三回，他没有再来……",
        "第一部电影就红了",
        "第三章就要开始了！",
        "第一节，我们落后\n第二节，我们领先",
        "第七章他看了三遍",
        "番外的事以后再说",
        "第二夜，他没有睡。",
        "尾声，总是来得太快",
        "Chapter 3 was the hardest.",
    ],
)
def test_a_sentence_is_no_heading(check, line):
    check("a.txt", f"第一章 渡口\n{ZH}\n第二章 旧信\n{ZH}\n　　{line}\n{ZH}", ["== 2", "!== 3"])


@pytest.mark.parametrize(
    "heading",
    ["<h3>{0}</h3>", "<h3>{1}.<br>{2}</h3>", "<h4>{1}</h4><h4>{2}</h4>", "<h3>{0}. {2}</h3>"],
)
def test_numbered_chapters_below_a_preface(check, heading):
    names = [(1, "I", "RAIN"), (2, "II", "SUN")]
    body = "".join(f"{heading.format(*own)}<p>{EN}</p>" for own in names)
    front = "<h1>Tides</h1><h2>Preface</h2><p>It is true.</p><h2>Tides</h2>"
    check("a.html", front + body, ["== 1. Preface.*== 2. (1|I).*== 3. (2|II)", "!== 4"])


@pytest.mark.parametrize(
    ("body", "patterns"),
    [
        ("<p>2<sup>10</sup> is 10<sup>−3</sup> of 2<sup><i>n</i></sup>.</p>", ["(power.*){3}"]),
        ("<p>光速是3×10<sup>8</sup>米每秒，面积5m<sup>2</sup>。</p>", ["十的八次方.*平方米"]),
        ("<p>误差是10<sup>-2</sup>，即10⁻²。</p>", ["(十的负二次方.*){2}"]),
        ("<style>.s{vertical-align:super}</style>10<span class=s>6</span>", ["power of six"]),
        ("<p>On the 1<sup>st</sup>, 1<sup>1</sup>/<sub>2</sub> cups.</p>", ["first.*half"]),
        (
            '<p>他叫李<img alt="喆" src="z.png">。</p><img alt="A map" src="m.png">',
            ["李喆", "!map"],
        ),
        (
            '<p><img class="gaiji" alt="𠮷田" src="y.png">来了<img alt="图" src="a.png">。',
            ["田来了。"],
        ),
        (
            '<p>Go on.</p><p><a href="#x">Open the door</a></p><p><a href="#y">Next</a>',
            ["door", "!next"],
        ),
        ('<p>Turn to <a href="#s">[12]</a>.</p><p id="s">You win.</p>', ["twelve.*win"]),
        ("<style>*{opacity:0} p{opacity:1}</style><body hidden><p>Seen.</p>", ["Seen"]),
        ("<style>@media screen{.z{display:none}}</style>A<p class=z>Spam.</p>", ["!spam"]),
        ("<style>.a{left:-999em}</style>A<p class=a>Spam<p style=opacity:0.0>Spam", ["!spam"]),
        (f"<h1>Tides</h1><p>I</p><p>{EN}</p><p>II</p><p>{EN}</p>", ["== 2. II"]),
        ('<p>Choose.</p><p><a href="#x">12. Take the boat</a></p>', ["Take the boat"]),
        ("<p>It fell<br> <br>It cost $4<sup>50</sup>.</p>", ["fell.\n\nIt cost four.*fifty cents"]),
        ("<p>Write 101<sub>2</sub> down.</p>", ["one two down"]),
        ("<p><Run> it said, <![CDATA[and she ran]]>.</p>", ["Run.*she ran"]),
        ("<p>第一章 雨</p><p>下雨了。</p><p>第二章 晴</p><p>天晴了。</p>", ["== 2. 第二章"]),
        (
            "<style>#a, div > .b {display: none !important} .c{font-size:0} .d{display:none} p.d"
            "{display:block} @media print{.e{display:none}} .e::after{display:none}</style>"
            "<p id=a>Spam.</p><div><p class='x b'>Spam.</p></div><p class=b>One<i class=c>spam</i>."
            "</p><p class=d>Two.</p><p class=e>Three.</p>",
            ["One.*Two.*Three", "!spam"],
        ),
    ],
)
def test_html(check, body, patterns):
    check("a.html", body, patterns)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Set the <title> tag first.", "title"),
        ("Between <title> and </title> it goes.", "and.*goes"),
        ("The <nav> tag.\n\nIt ends with </nav>.", "nav.*It ends"),
        ("<script> is a word.", "script"),
        ("A <textarea> or <!-- opens.", "textarea.*opens"),
        ("".join(f"{'  ' * depth}- item\n" for depth in range(25)), r"(item\W+){25}"),
        ("[Anna]: Hello", "Anna.*Hello"),
        ("1984. What a year.", "eighty four.*year"),
    ],
)
def test_markdown_loses_no_later_chapter(check, text, said):
    check("a.md", f"# One\n\n{text}\n\n# Two\n\nThe end.", [f"{said}.*== 2. Two.*The end"])


def changed(data, edits):
    """The EPUB with a change to each named member: None, a new name, or a text to replace."""
    Path("old.zip").write_bytes(data)
    with zipfile.ZipFile("old.zip") as old, zipfile.ZipFile("new.zip", "w") as new:
        for name in old.namelist():
            edit = edits.get(name.rpartition("/")[2], name)
            if isinstance(edit, tuple):
                assert edit[0] in old.read(name).decode()
                new.writestr(name, old.read(name).decode().replace(*edit))
            elif edit:
                new.writestr(edit, old.read(name))
    return Path("new.zip").read_bytes()


PDF = '<rootfile full-path="a.pdf" media-type="application/pdf"/>'
FALLBACK = '<item id="a.xhtml" href="a.pdf" media-type="application/pdf" fallback="x"/><item id="x"'
GHOST = '<item id="c" href="cover.xhtml"/></manifest>\n<spine><itemref idref="c"/>'


@pytest.mark.parametrize(
    "edits",
    [
        {"container.xml": None},
        {"container.xml": ("<rootfiles>", f"<rootfiles>{PDF}")},
        {"book.opf": ('<item id="a.xhtml"', FALLBACK)},
        {"book.opf": ("</manifest>\n<spine>", GHOST)},
        {"book.opf": ("&amp;", "& &nbsp;<opf:x/>")},
        {"book.opf": ('idref="b.xhtml"', 'idref="b.xhtml" linear="no"')},
        {"book.opf": ('<itemref idref="b.xhtml"/>', "")},
        {"toc.ncx": None},
        {"toc.ncx": ("</navMap></ncx>", "")},
        {"a.xhtml": "OPS/Text/A.XHTML"},
    ],
)
def test_an_epub_with_a_harmless_flaw_is_read(check, edits):
    check("a.epub", changed(epub(TWO, LISTED, 2), edits), BOTH)


def test_members_are_told_apart_by_case_but_not_by_unicode_form(check):
    pages = list(TWO.values())
    check("a.epub", epub({"a.xhtml": pages[0], "A.xhtml": pages[1]}, {}), BOTH)
    data = epub({"é.xhtml": pages[0], "b.xhtml": pages[1]}, {})
    check("a.epub", changed(data, {"é.xhtml": unicodedata.normalize("NFD", "OPS/é.xhtml")}), BOTH)


def test_a_contents_nav_may_have_other_types(check):
    data = epub(TWO, {"a.xhtml": "Out", "b.xhtml": "Down"})
    edits = {"nav.xhtml": ('"toc"', '"frontmatter toc" role="navigation"')}
    check("a.epub", changed(data, edits), ["== 1. Out.*== 2. Down"])


@pytest.mark.parametrize("title", ["自序", "写在前面的话", "A Word to the Reader", ""])
def test_what_precedes_the_start_of_an_epub_is_read(check, title):
    documents = {"p.xhtml": '<div epub:type="frontmatter"><p>写了十年。</p></div>', **TWO}
    guide = ("</spine>", '</spine><guide><reference type="text" href="a.xhtml"/></guide>')
    data = epub(documents, {"p.xhtml": title, **LISTED})
    check("a.epub", changed(data, {"book.opf": guide}), ["写了十年.*ferry"])


def test_a_linked_style_sheet_hides_text(check):
    page = '<link rel="stylesheet" href="s.css"/><p>Kept.</p><p class="w">Spam.</p>'
    data = epub({"a.xhtml": page}, {}, others={"OPS/s.css": ".w{visibility:hidden}"})
    check("a.epub", data, ["Kept", "!Spam"])


@pytest.mark.parametrize("encoding", ["gbk", "big5", "utf-8"])
@pytest.mark.parametrize("at", [0, 2])
def test_one_broken_character_loses_no_more(check, encoding, at):
    lines = [
        own.encode(encoding)
        for own in ["第一章", "天亮了，他出去了。", "下雨了。", "第二章", "天黑了。"]
    ]
    lines[at] += "雨".encode(encoding)[:1]
    check("a.txt", b"\n".join(lines), ["下雨了.*== 2.*天黑了"], "--input-encoding", encoding)


def test_front_matter_may_have_a_colon_in_its_title(check):
    check("a.md", "---\ntitle: Rain: a Story\n---\nHi.", ["Title: Rain: a Story"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.epub", "lacks OPS/b.xhtml"), ("absent.epub", "Cannot read"), ("a.srt", "5000 characters")],
)
def test_a_file_that_cannot_be_read_whole_is_refused(command, name, cause):
    Path("a.epub").write_bytes(changed(epub(TWO, LISTED), {"b.xhtml": None}))
    Path("a.srt").write_text(cues("It fell.\n" * 1000))
    status, _, errors = command("narrate", name, "--dry-run")
    assert (status, cause in errors) == (2, True), errors


def test_a_word_file_gives_its_title_and_author(check):
    data = io.BytesIO(docx(["It fell."]))
    with zipfile.ZipFile(data, "a") as file:
        file.writestr("docProps/core.xml", "<p><title>Rain</title><creator>Anon</creator></p>")
    check("a.docx", data.getvalue(), ["Title: Rain\nAuthor: Anon"])


def test_front_matter_expands_no_alias(check):
    header = f"a: &a {'word ' * 1000}\ntitle: [{'*a,' * 2000}]\nauthor: Anon"
    output = check("a.md", f"---\n{header}\n---\nHi.", ["Author: Anon"])
    assert len(output) < 40_000


def test_nested_links_are_not_read_once_for_each(check, monkeypatch):
    calls = []
    text_of = html_text.text_of
    monkeypatch.setattr(html_text, "text_of", lambda own: calls.append(1) or text_of(own))
    check("a.html", '<a href="#a"><b>' * 900 + "It fell.", ["It fell"])
    assert len(calls) < 20


def test_blank_lines_are_no_part_of_a_cue(check):
    check("a.srt", cues("It" + "\n" * 100_000 + "fell."), ["It fell"])


def test_a_number_in_brackets_stays_in_its_quotation_and_language(check):
    check(
        "a.txt",
        '"Take [3] of them," he said.',
        ['{v} "Take three of them'],
        "--dialogue-voice",
        "v",
    )
    check("a.txt", "他数了数。\n\n[3]\n\n不够。", ["三。"])


def test_tags_that_are_talked_about_enclose_nothing(check):
    check("a.md", "Use <think> first.\n\nCome at nine.\n\nEnd with </think>.", ["first.*nine"])
