"""The tags that change what is spoken: <break>, <sub>, <say-as> and <voice>."""

import html
from collections import deque
from functools import partial

import regex

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.text.characters import unescaped
from cosyvoice_vllm.text.events import Pause
from cosyvoice_vllm.text.omissions import TAG, VOICE_TAG, Omit
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.rewriter import UNDECIDED, Edit, Inside, Matcher
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.tags import PAUSE

MAX_PAUSE_MS = 10_000
_STRENGTHS = {"none": 0, "x-weak": 100, "weak": 250, "medium": 500, "strong": 750, "x-strong": 1000}
# Between the stages a pause is one private-use character, which holds its milliseconds.
_NO_PAUSE = 0xF0000
_TOO_LONG = MAX_PAUSE_MS + 1
_UNREADABLE = MAX_PAUSE_MS + 2
_CORRECTED = {
    _TOO_LONG: Pause(MAX_PAUSE_MS / 1000, "A break is longer than 10 s, so it was cut to that."),
    _UNREADABLE: Pause(0.5, 'A break\'s time is not like "300ms" or "2s", so it lasts 0.5 s.'),
}

# A change of voice is one such character too, which holds the voice's index in `Ssml.voices`.
FIRST_VOICE = 0x100000
MAX_VOICES = 100
_MAX_DEPTH = 100  # of the open <voice> tags that are remembered

_ATTRIBUTES = r"(?P<attributes>\s[^<>]{0,400})?"
_ELEMENT = Pattern(
    rf"<(?P<name>break){_ATTRIBUTES}/?>"
    rf"|<(?P<name>voice)(?P<attributes>\s[^<>]{{0,400}})(?<!/)>|<(?P<name>/voice) ?>"
    rf"|<(?P<name>sub|say-as)(?P<attributes>\s[^<>]{{0,400}})>(?P<content>[^<]{{1,400}})</(?P=name)>",
    regex.IGNORECASE,
)
_VOICE_AHEAD = Pattern(
    rf"<(?:think.*?(?:</think|\Z)|!--.*?(?:-->|\Z)|voice{_ATTRIBUTES}(?<!/)>)",
    regex.IGNORECASE | regex.DOTALL,
)
_ATTRIBUTE = Pattern(r"""([\w-]+)\s*=\s*(?|["“”]([^"“”]*)["“”]|'([^']*)'|([^\s/]+))""")
_TIME = Pattern(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?(ms|s)$")
_SPELLED = {"characters", "character", "spell-out", "verbatim", "letters", "digits", "number_digit"}


def pause_of(character: str) -> Pause | None:
    if not 0 <= (milliseconds := ord(character[0]) - _NO_PAUSE) <= _UNREADABLE:
        return None
    return _CORRECTED.get(milliseconds) or Pause(milliseconds / 1000)


def named_voices(text: str) -> list[str]:
    """A quick look ahead for the voices that a text names, outside its thoughts and comments."""
    names = (_attributes(tag).get("name") for tag in _VOICE_AHEAD.finditer(text))
    return list(dict.fromkeys(html.unescape(name) for name in names if name))[:MAX_VOICES]


def _attributes(tag: Match) -> dict[str, str]:
    pairs = _ATTRIBUTE.finditer(tag["attributes"] or "")
    return {pair[1].lower(): pair[2].strip() for pair in pairs}


class Ssml(Matcher):
    """Obeys one stream's tags. It keeps the voices that they name, so streams cannot share it."""

    trigger = Pattern("<")

    def __init__(self, *, normalize: bool, voice_tags: bool) -> None:
        self._normalize = normalize
        self._obeys_voice_tags = voice_tags
        self.voices: list[str | None] = [None]  # those named so far. None is the request's own
        self._open_voices: deque[str | None] = deque(maxlen=_MAX_DEPTH)

    def edit(self, text: str, start: int, is_final: bool) -> Edit | None:
        element = _ELEMENT.match(text, start, partial=not is_final)
        if element is None:
            return None
        if element.partial:
            return UNDECIDED
        replacement = self._obey(element)
        return None if replacement is None else Edit(element.end(), replacement)

    def _obey(self, element: Match) -> Omit | Inside | None:
        """What stands for one whole element. None leaves it to the rules for HTML."""
        name = element["name"].lower()
        attributes = _attributes(element)
        if name == "break":
            milliseconds = _milliseconds(attributes)
            return Omit(TAG, f"\n{chr(_NO_PAUSE + milliseconds)} " if milliseconds else " ")
        if name.endswith("voice"):
            return self._change_voice(name, attributes)
        if name == "sub" and "alias" in attributes:
            words = unescaped(attributes["alias"], normalize=self._normalize)
        elif name == "say-as" and attributes.get("interpret-as", "").lower() in _SPELLED:
            words = _spell(unescaped(element["content"], normalize=self._normalize))
        else:
            return None
        return Inside(partial(_saying, words))

    def _change_voice(self, tag: str, attributes: dict[str, str]) -> Omit | None:
        """What stands for a <voice> or </voice> tag, or None if the voice stays the same."""
        name = html.unescape(attributes.get("name", ""))
        if not self._obeys_voice_tags:
            return Omit(VOICE_TAG, " ") if name else None
        before = self._voice
        if tag == "voice":
            self._open_voices.append(name or before)
        elif self._open_voices:
            self._open_voices.pop()
        if self._voice == before:
            return Omit(TAG, " ") if name else None
        if self._voice not in self.voices:
            if len(self.voices) > MAX_VOICES:
                raise InvalidRequestError(f"The text names more than {MAX_VOICES} voices.")
            self.voices.append(self._voice)
        return Omit(TAG, f"\n{chr(FIRST_VOICE + self.voices.index(self._voice))}\n")

    @property
    def _voice(self) -> str | None:
        return self._open_voices[-1] if self._open_voices else None


def _saying(words: str, element: Spanned) -> Spanned:
    """An element's content replaced by `words`, without its tags."""
    start = element.text.index(">") + 1
    end = element.text.rindex("<")
    said = words if words.strip() else Omit("empty alias", words, is_words=True)
    result = element.replacing(0, start, Omit(TAG))
    result.extend(element.replacing(start, end, said))
    result.extend(element.replacing(end, len(element.text), Omit(TAG)))
    return result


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
