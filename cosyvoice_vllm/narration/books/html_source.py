"""Parses HTML and XHTML as books write it, and applies what its style sheets hide or raise."""

import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import cssselect2
import tinycss2
from lxml import etree
from lxml.html import defs

from cosyvoice_vllm.core.errors import InvalidRequestError

Element = etree._Element

_TAG = re.compile(r"<([A-Za-z][\w:-]*+)((?:[\s,.!?'’][^<>]{0,400})?)>")
_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]*+)\s*>")
_CDATA = re.compile(r"<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>", re.DOTALL)
# An HTML parser takes all that follows one of these for its content.
_RAW_TEXT = {"title", "script", "style", "textarea", "xmp", "plaintext", "iframe", "noembed"}
_NEED_NO_END = {"br", "hr", "wbr", "break", "p", "li", "td", "th", "tr", "dt", "dd", "rt", "rp"}
_PROPERTIES = ("display", "visibility", "opacity", "font-size", "left", "vertical-align")
# A selector of a class or an id is looked up. Others are tried on each element and its ancestors.
_LOOKED_UP = re.compile(r"\w*[.#][\w-]+")
_SHORT_SELECTOR = re.compile(r"[^\s>+~()]+(?:[\s>+]+[^\s>+~()]+){0,2}")
_MAX_TRIED_SELECTORS = 100
_HIDDEN = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*(?:hidden|collapse)|(?<![\w-])left\s*:\s*-\d{3}(?:\d|em)"
    r"|(?P<shrunk>(?:opacity|font-size)\s*:\s*0(?:\.0+)?(?![\d.]))",
    re.IGNORECASE,
)
_RAISED = re.compile(r"vertical-align\s*:\s*super", re.IGNORECASE)


def parse_html(text: str, name: str) -> Element:
    """Parse a document. XHTML is read as HTML, which knows `&nbsp;` and forgives mistakes."""
    text = _CDATA.sub(lambda match: html.escape(match[1], quote=False), text)
    parser = etree.HTMLParser(encoding="utf-8", remove_pis=True, huge_tree=True)
    root = etree.fromstring(without_stray_tags(text, is_html=True).encode(), parser)
    for error in parser.error_log:
        if error.level_name == "FATAL" and text.strip():
            raise InvalidRequestError(f"{name}, line {error.line}: {error.message.strip()}")
    return etree.Element("html") if root is None else root


def without_stray_tags(text: str, *, is_html: bool) -> str:
    """Turn angle brackets that are no tag into quotes, since a parser would swallow their words.

    A tag is closed, needs no end, or has an attribute. In HTML, a known name is enough.
    Within a sentence of Markdown, it must be closed in its paragraph.
    """
    closed = {name.lower() for name in _CLOSING_TAG.findall(text)}
    known = _NEED_NO_END | (defs.tags if is_html else set())

    def replacement(match: re.Match[str]) -> str:
        name = match[1].lower()
        before = text[max(0, match.start() - 9) : match.start()].rpartition("\n")[2].strip()
        is_in_prose = not is_html and before and not before.endswith(">")
        if name in _RAW_TEXT:
            namesake = re.compile(rf"<(/?){name}\b", re.IGNORECASE).search(text, match.end())
            is_tag = bool(namesake and namesake[1]) and not is_in_prose
        else:
            paragraph = text[match.end() : match.end() + 2000].partition("\n\n")[0]
            is_closed = f"</{match[1]}" in paragraph if is_in_prose else name in closed
            is_sentence = match[1].istitle() and match[2].strip()  # as in <I am here>
            is_tag = "=" in match[2] or (not is_sentence and (is_closed or name in known))
        is_address = re.search(r"@\w", match[2]) and " " not in match[2]
        is_markup = is_tag or is_address or match[2].endswith("/")
        return match[0] if is_markup else f"“{match[1]}{match[2]}”"

    text = _TAG.sub(replacement, text)
    before, end, after = text.rpartition("-->")
    return before + end + after.replace("<!--", "&lt;!--")


def apply_styles(root: Element, linked_sheets: Iterable[str] = ()) -> None:
    """Write the winning values of the properties that matter to speech into `style` attributes."""
    own = (style.text or "" for style in root.iter("style") if is_style_sheet(style))
    matcher = _matcher((*linked_sheets, *own))
    if matcher is None:
        return
    for wrapper in cssselect2.ElementWrapper.from_html_root(root).iter_subtree():
        element = wrapper.etree_element
        values: dict[str, str] = {}
        for _, _, pseudo_element, matched in matcher.match(wrapper):
            values |= {} if pseudo_element else matched
        # A page may hide its chapters until a script shows them.
        if values and not element.xpath("boolean((h1|h2)/following-sibling::p)"):
            values |= _values(element.get("style", ""))
            element.set("style", ";".join(map(":".join, values.items())))


def is_style_sheet(element: Element) -> bool:
    """Whether a <style> or <link> element gives styles for the screen."""
    is_sheet = element.tag == "style" or element.get("rel", "").lower() == "stylesheet"
    return is_sheet and element.get("media", "all").lower() in ("all", "screen", "")


def is_hidden(element: Element) -> bool:
    style = _HIDDEN.search(element.get("style", ""))
    # Layouts shrink a parent's text to nothing, and give its children a size again.
    is_invisible = style is not None and not (style["shrunk"] and len(element))
    is_layout = element.tag in ("html", "body", "br")
    return (is_invisible or element.get("hidden") is not None) and not is_layout


def is_raised(element: Element) -> bool:
    return element.tag == "sup" or _RAISED.search(element.get("style", "")) is not None


@lru_cache(maxsize=1)  # a book's documents share their style sheets
def _matcher(sheets: tuple[str, ...]) -> cssselect2.Matcher | None:
    """Compile the style sheets, if they hide or raise anything."""
    css = "\n".join(sheets)
    if not (_HIDDEN.search(css) or _RAISED.search(css)):
        return None
    rules: dict[str, dict[str, str]] = {}
    for rule in _screen_rules(css):
        if rule.type == "qualified-rule" and (values := _values(rule.content)):
            for selector in map(str.strip, tinycss2.serialize(rule.prelude).split(",")):
                rules[selector] = rules.pop(selector, {}) | values
    matcher = cssselect2.Matcher()
    tried = [
        own for own in rules if _SHORT_SELECTOR.fullmatch(own) and not _LOOKED_UP.fullmatch(own)
    ]
    for selector, values in rules.items():
        if _LOOKED_UP.fullmatch(selector) or selector in tried[:_MAX_TRIED_SELECTORS]:
            with suppress(cssselect2.SelectorError):  # a browser ignores such a rule too
                matcher.add_selector(cssselect2.compile_selector_list(selector)[0], values)
    return matcher


def _screen_rules(css: str) -> Iterator[tinycss2.ast.Node]:
    for rule in tinycss2.parse_stylesheet(css):
        if rule.type != "at-rule":
            yield rule
        elif rule.content and tinycss2.serialize(rule.prelude).strip() in ("screen", "all"):
            yield from tinycss2.parse_rule_list(rule.content)


def _values(declarations: object) -> dict[str, str]:
    return {
        own.lower_name: " ".join(re.findall(r"[\w.%-]+", tinycss2.serialize(own.value)))
        for own in tinycss2.parse_blocks_contents(declarations)
        if own.type == "declaration" and own.lower_name in _PROPERTIES
    }
