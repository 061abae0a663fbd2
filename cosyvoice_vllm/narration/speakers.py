"""Speaker labels and stage directions, as scripts and subtitles write them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from cosyvoice_vllm.narration.books.signs import has_words
from cosyvoice_vllm.narration.record import Place, Record
from cosyvoice_vllm.text.tags import TAGS

_log = logging.getLogger(__name__)
# A colon between digits belongs to a time or a score.
_LABEL = re.compile(
    r"\s*(?P<time>[\[(]?\d[\d:.]{3,11}[\])]? )?\**(?:(?P<name>[^\W\d][\w .'’#-]{0,30}?)\** ?"
    r"(?P<direction>[(（\[][^()（）\[\]]{1,60}[)）\]])?"
    r"\** ?(?:[:：](?!(?<=\d.)\d|//)|(?P<alone>$))\**"
    r"|[\[【](?P<bracketed>[^\[\]【】]{1,30})[\]】][:：]?)"
)
_NO_NAME = re.compile(
    r"warning|notes?|caution|danger|attention|important|notice|tip|hint|error|example|update"
    r"|remember|breaking.*|step.*|rule.*|p\.?s\.?|n\.?b\.?|question|answer|pros?|cons?"
    r"|.*(?:[说說道问問喊]|注意|提示|警告|比如|例如|如下)|答|注|例|[优缺]点|(?:\S+ ){3}.*"
)
_BRACKETS = re.compile(r"\[[^\[\]]{1,200}\]|【[^【】]{1,200}】|[(（][^()（）]{1,200}[)）]")
_STARRED = re.compile(r"(?<![\w*])\*([^*\n]{1,24})\*(?![\w*])")
_VOCAL_SOUNDS = {
    tag: re.compile(
        rf"(?:(?:\w+ly|both|all|he|she|they|nervous|soft|deep|heavy) )?(?:{english})(?: \w+ly)?"
        rf"|{chinese}",
        re.IGNORECASE,
    )
    for tag, english, chinese in [
        ("[laughter]", "laugh(?:s|ing|ter)?|(?:chuckl|giggl)(?:es?|ing)", "[大轻苦偷]?笑[声了着]?"),
        ("[sigh]", "sigh(?:s|ing)?", "[叹嘆][了一口]{0,3}[气氣息]"),
        ("[cough]", "cough(?:s|ing)?|clears? (?:his |her )?throat", "咳嗽?声?|清了?清?嗓子?"),
        ("[breath]", "breath(?:es|ing)?|(?:in|ex)hales?", "深?(?:呼吸|吸[一口]{0,2}气)"),
        ("[quick_breath]", "gasp(?:s|ing)?", "倒吸[一口凉冷]{0,3}气"),
    ]
}
_CJK_SOUND = re.compile(
    "[声聲音笑哭响響]$|音[乐樂楽效]|[配奏][乐樂]|哭泣|鼓掌|欢呼|沉默|尖叫|拍手|소리|음악|웃음|박수"
)
_BEGINS_APART = re.compile(r"(?:^|(?<![:：,，])\n|[.!?…。！？♪♫\])）】])[ \"”]*$")
_ENDS_APART = re.compile(r" *(?:$|[\n\[(♪♫])| +[^a-z ]")


class Cast:
    """The speakers of one file. Words before a colon are a label if they were named, or recur."""

    def __init__(self, voices: Mapping[str, str], lines: Iterable[str], num_units: int) -> None:
        """`voices` maps labels to voices, and `num_units` counts the paragraphs or cues."""
        self._voices = {_key(label): voice for label, voice in voices.items()}
        self._turns: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}
        matches = filter(None, map(_LABEL.match, lines))
        names = [own["name"].strip() for own in matches if own["name"] and own["alone"] is None]
        counts = Counter(_key(name) for name in names)
        recurring = {name for name in counts if counts[name] > 1 and not _NO_NAME.fullmatch(name)}
        num_labelled = sum(counts[name] for name in recurring)
        self.is_dialogue = len(recurring) > 1 and 2 * num_labelled >= num_units
        if not (self.is_dialogue or voices):
            recurring &= {_key(name) for name in names if _is_in_capitals(name)}
        self._recurring = recurring

    def split(self, line: str, place: Place, record: Record) -> tuple[str, str]:
        """Return the line's label, which may be empty, and the rest of the line."""
        match = _LABEL.match(line)
        if match is None:
            return "", line
        label = (match["name"] or match["bracketed"]).strip()
        has_colon = match["name"] and match["alone"] is None
        if _key(label) in self._voices or (has_colon and _key(label) in self._recurring):
            if match["alone"] is not None and not label.isupper() and not match["direction"]:
                return "", line  # someone is only called by name
            record.add(place, "speaker label", f"{match['time'] or ''}{label}")
            direction = f"{match['direction']}\n" if match["direction"] else ""
            return label, direction + line[match.end() :].strip()
        return "", line

    def is_named(self, label: str) -> bool:
        return _key(label) in self._voices

    def take_turn(self, label: str) -> str | None:
        """Count a turn of this speaker, and return their voice. None is the narrator's."""
        key = _key(label)
        if key:
            self._turns[key] += 1
            self._spellings.setdefault(key, label)
        return self._voices.get(key)

    def listing(self) -> list[str]:
        """Describe each speaker that was found, for the dry run."""
        return [
            f"Speaker {self._spellings[key]}: {self._voices.get(key, 'the narrator')}, "
            f"{count} turn{'s' * (count > 1)}"
            for key, count in self._turns.items()
        ]

    def warn_of_unused(self) -> None:
        """Warn of a named speaker who has no turn, since the name may be misspelt."""
        if unused := self._voices.keys() - self._turns.keys():
            _log.warning(
                "No turn has the speaker %s. Labels: %s.",
                ", ".join(sorted(unused)),
                ", ".join(list(self._spellings.values())[:20]) or "none",
            )


def without_directions(text: str, place: Place, record: Record, *, is_script: bool) -> str:
    """Take the descriptions and stage directions out of one turn, and put them on the record.

    In a script, a sound that the model can make becomes its tag. A dub leaves sounds to the film.
    """

    def replacement(match: re.Match[str]) -> str:
        words = match[0][1:-1].strip()
        tag = next((own for own, names in _VOCAL_SOUNDS.items() if names.fullmatch(words)), None)
        if is_script and (tag or match[0] in TAGS):
            return f" {tag or match[0]} "
        if (tag and match[0][0] != "【") or _is_direction(match, is_script=is_script):
            record.add(place, "stage direction" if is_script else "description", match[0])
            return " "
        return match[0]

    def unstarred(match: re.Match[str]) -> str:
        is_sound = any(names.fullmatch(match[1]) for names in _VOCAL_SOUNDS.values())
        return f"({match[1]})" if is_sound else match[0]

    return _BRACKETS.sub(replacement, _STARRED.sub(unstarred, text))


def _is_direction(match: re.Match[str], *, is_script: bool) -> bool:
    """Whether brackets stand outside any sentence, and hold what describes rather than says."""
    opening = match[0][0]
    words = match[0][1:-1].strip()
    if re.fullmatch(r"(?i:(?:long |short )?pauses?|beat)|停顿", words) and opening in "(（":
        return True
    before = match.string[max(0, match.start() - 8) : match.start()]
    after = match.string[match.end() : match.end() + 8]
    is_line = not has_words(before.rpartition("\n")[2] + after.partition("\n")[0])
    ends_apart = opening == "（" or _ENDS_APART.match(after)
    if not (_BEGINS_APART.search(before) and ends_apart and any(map(str.isalpha, words))):
        return False
    is_sentence = words[-1] in ".!?…。！？"
    if is_script:
        return is_line or not is_sentence or len(words) <= 8
    if max(words) < "\u2e80":  # not Chinese, Japanese or Korean, where brackets also quote
        return opening != "【" and (words.isupper() or not is_sentence)
    return not is_sentence and _CJK_SOUND.search(words) is not None


def _key(label: str) -> str:
    """Return the form in which two spellings of one label are equal."""
    return unicodedata.normalize("NFKC", label).casefold().strip(" .:")


def _is_in_capitals(name: str) -> bool:
    return name.isupper() and all(letter.isupper() for letter in name if letter.isalpha())
