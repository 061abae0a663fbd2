"""The tags that change what is spoken: <break>, <sub>, <say-as> and <think>."""

import html

import regex

from cosyvoice_vllm.text.characters import clean
from cosyvoice_vllm.text.events import Pause
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.tags import PAUSE

MAX_PAUSE_MS = 10_000
_STRENGTHS = {"none": 0, "x-weak": 100, "weak": 250, "medium": 500, "strong": 750, "x-strong": 1000}
# Between the stages a pause is one private-use character, which holds its milliseconds.
_NO_PAUSE = 0xF0000
_TOO_LONG, _UNREADABLE = MAX_PAUSE_MS + 1, MAX_PAUSE_MS + 2
_CORRECTED = {
    _TOO_LONG: Pause(MAX_PAUSE_MS / 1000, "A break is longer than 10 s, so it was cut to that."),
    _UNREADABLE: Pause(0.5, 'A break\'s time is not like "300ms" or "2s", so it lasts 0.5 s.'),
}

_ATTRIBUTES = r"(?P<attributes>\s[^<>]{0,400})?"
_ELEMENT = Pattern(
    rf"<(?P<name>break){_ATTRIBUTES}/?>"
    rf"|<(?P<name>think(?:ing)?){_ATTRIBUTES}(?<!/)>"
    rf"|<(?P<name>sub|say-as)(?P<attributes>\s[^<>]{{0,400}})>(?P<content>[^<]{{1,400}})</(?P=name)>",
    regex.IGNORECASE,
)
_END_OF_THOUGHT = Pattern(r"</think(?:ing)?>", regex.IGNORECASE)
_ATTRIBUTE = Pattern(r"""([\w-]+)\s*=\s*(?|["“”]([^"“”]*)["“”]|'([^']*)'|([^\s/]+))""")
_TIME = Pattern(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?(ms|s)$")
_SPELLED = {"characters", "character", "spell-out", "verbatim", "letters", "digits", "number_digit"}


def pause_of(character: str) -> Pause | None:
    if not 0 <= (milliseconds := ord(character[0]) - _NO_PAUSE) <= _UNREADABLE:
        return None
    return _CORRECTED.get(milliseconds) or Pause(milliseconds / 1000)


class Ssml:
    """One stream's first stage. It holds back only what may yet become one of its tags."""

    def __init__(self, *, normalize: bool) -> None:
        self._normalize = normalize
        self._held = Spanned()
        self._is_thinking = False

    @property
    def is_holding(self) -> bool:
        return bool(self._held.text) and not self._is_thinking

    def push(self, more: Spanned, *, is_final: bool) -> Spanned:
        source, result = self._held, Spanned()
        source.extend(more)
        done = start = 0
        while (start := source.text.find("<", start)) >= 0:
            pattern = _END_OF_THOUGHT if self._is_thinking else _ELEMENT
            match = pattern.match(source.text, start, partial=not is_final)
            if match is None:
                start += 1
                continue
            if match.partial:
                break
            if self._is_thinking:
                self._is_thinking = False
            else:
                result.extend(source[done:start])
                result.extend(self._read(match, source))
            done = start = match.end()
        stop = len(source.text) if start < 0 else start
        if not self._is_thinking:
            result.extend(source[done:stop])
        self._held = source[stop:]
        return result

    def _read(self, match: Match, source: Spanned) -> Spanned:
        name = match["name"].lower()
        found = _ATTRIBUTE.finditer(match["attributes"] or "")
        attributes = {pair[1].lower(): pair[2].strip() for pair in found}
        if name.startswith("think"):
            self._is_thinking = True
            return source.replacing(*match.span(), "\n")
        if name == "break":
            milliseconds = _milliseconds(attributes)
            pause = f"\n{chr(_NO_PAUSE + milliseconds)} " if milliseconds else " "
            return source.replacing(*match.span(), pause)
        if name == "sub" and "alias" in attributes:
            return source.replacing(*match.span("content"), self._plain(attributes["alias"]))
        if name == "say-as" and attributes.get("interpret-as", "").lower() in _SPELLED:
            spelled = _spell(self._plain(match["content"]))
            return source.replacing(*match.span("content"), spelled)
        return source[slice(*match.span())]

    def _plain(self, text: str) -> str:
        return clean(Spanned.at(0, html.unescape(text)), normalize=self._normalize).text


def _milliseconds(attributes: dict[str, str]) -> int:
    if "time" not in attributes:
        return _STRENGTHS.get(attributes.get("strength", "medium").lower(), _UNREADABLE)
    if not (time := _TIME.match(attributes["time"].lower())):
        return _UNREADABLE
    return min(round(float(time[1]) * (1000 if time[2] == "s" else 1)), _TOO_LONG)


def _spell(text: str) -> str:
    """Each letter and digit alone. Short pauses part the runs, so that `5 M` is read as no unit."""
    runs = regex.findall(r"\d+|[^\W\d_]+|[@&+#%]", text.upper())
    return PAUSE.join(" ".join(run) for run in runs)
