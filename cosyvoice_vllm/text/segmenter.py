"""Groups normalised text into bounded segments that end at natural boundaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import regex

from cosyvoice_vllm.text.characters import UNSPACED, WIDE_PUNCTUATION, is_unspaced, spoken_length
from cosyvoice_vllm.text.events import SegmentEnd, TextEvent, Words
from cosyvoice_vllm.text.language import Detector
from cosyvoice_vllm.text.normalize.reader import Piece
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.spanned import Span
from cosyvoice_vllm.text.ssml import FIRST_VOICE, pause_of
from cosyvoice_vllm.text.tags import (
    FIRST_OWN_TAG,
    LAST_OWN_TAG,
    PAUSE,
    RESTORE_TAGS,
    STAND_INS,
    TAGS,
    WORD_GAP,
)

# In units of `spoken_length`.
SENTENCE_LENGTH = 60
CLAUSE_LENGTH = 200
MAX_LENGTH = 300
_RESERVE = spoken_length("。")
_MAX_LEAD = 4
_LEAST_CLAUSE = 12  # that is worth a segment when the listener waits

_COMMAS = ",，、" + PAUSE
_STOPS = "。！？!?"
_ENDINGS = _STOPS + ".…;；:："
_OPENERS = "“‘(（「『《" + STAND_INS["<strong>"] + STAND_INS["<laughter>"]
_CLOSERS = "”’)）」』》" + STAND_INS["</strong>"] + STAND_INS["</laughter>"]
_LAST_MARKS = _STOPS + _CLOSERS + '"'  # with which a sentence is over
_CLOSING_QUOTES = "”’」』"
_TRAILERS = _CLOSERS + "\"'"
_SOUNDS = "".join(stand_in for tag, stand_in in STAND_INS.items() if tag[0] == "[")
_SOUNDS += f"{FIRST_OWN_TAG}-{LAST_OWN_TAG}"
_MODEL_TAGS = {STAND_INS[tag] for tag in TAGS}  # which are no words of the caller's
_NOWHERE = (0, 0)
_WIDE_FORMS = {",": "，", ".": "。"}

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
# A word, an ellipsis or one character. The bound keeps the longest word well below the cap.
_ATOM = Pattern(
    rf"(?P<word>(?:(?<![^ ])\.)?{_LETTER}(?:{_LETTER}|\p{{M}}"
    rf"|['’.,:-]{_LETTER}){{0,31}}|[\p{{L}}\p{{N}}{_SOUNDS}])"
    r"|\.{2,6}|.",
    regex.V1 | regex.DOTALL,
)
ABBREVIATION = Pattern(
    r"(?<![\w'’])(?:Mrs?|Ms|Dr|Prof|St|Mt|Sr|Jr|Gen|Sen|Rep|Gov|Capt|Lt|Sgt|Rev|Inc|Ltd|Co|Corp"
    r"|Col|Hon|Pres|Fig|Eq|Vol|Ave|Dept|vs|cf|ca|sq|fl|approx|al|[A-HJ-Z]"
    r"|(?:[A-Za-z]{1,2}\.)+[A-Za-z])$"
)


@dataclass
class _Segment:
    """The segment that is being written. It is open once it has text."""

    start: int = 0  # in the input. Until it opens, where the one before ended
    end: int = 0
    # Opening marks that wait for something speakable.
    lead: list[tuple[str, Span]] = field(default_factory=list)
    # The lengths from which a sentence's end, and a clause's, close it.
    least_sentence: int = SENTENCE_LENGTH
    least_clause: int = CLAUSE_LENGTH
    text: str = ""
    length: int = 0
    num_sent: int = 0
    unsent_spans: list[Span] = field(default_factory=list)
    # Set once a number has been read in it.
    language: str | None = None
    is_unspaced: bool = False
    open_marks: list[str] = field(default_factory=list)
    # A comma, with the quotation marks that close after it, and a space wait for the next word,
    # because a segment ends with neither.
    comma: str = ""
    comma_span: Span = _NOWHERE
    has_space: bool = False
    is_space_kept: bool = False  # even between two characters of a script without spaces
    is_at_sentence_end: bool = False


class Segmenter:
    """Turns the reader's pieces into the events of one stream."""

    def __init__(
        self,
        detector: Detector,
        voices: Sequence[str | None],
        own_tags: Mapping[str, str],
        normalize: bool,
    ) -> None:
        """`voices` is the growing list of `Ssml`, and `own_tags` maps tags to their stand-ins."""
        self._detector = detector
        self._voices = voices
        self._voice: str | None = None
        self._restore = RESTORE_TAGS | {ord(char): tag for tag, char in own_tags.items()}
        self._normalize = normalize
        self._segment = _Segment()
        self._events: list[TextEvent] = []

    def end_early(self, *, at_clause: bool) -> None:
        """End one segment at the next sentence's end however short it is, or at a clause's too."""
        self._segment.least_sentence = 0
        self._segment.least_clause = _LEAST_CLAUSE if at_clause else CLAUSE_LENGTH

    def push(self, pieces: list[Piece], *, is_final: bool) -> list[TextEvent]:
        """The events that these pieces add. With `is_final`, the open segment is closed."""
        for text, language in pieces:
            if language and self._segment.language not in (None, language):
                self._close()
            for match in _ATOM.finditer(text.text):
                span = (text.spans[match.start()][0], text.spans[match.end() - 1][1])
                self._take(match[0], span, language, is_word=match.lastgroup is not None)
        if is_final:
            self._close()
        self._send(self._segment)
        events, self._events = self._events, []
        return events

    def _take(self, atom: str, span: Span, language: str | None, *, is_word: bool) -> None:
        if not is_word and (pause := pause_of(atom)):
            self._close()
            self._events.append(pause)
        elif not is_word and 0 <= (index := ord(atom[0]) - FIRST_VOICE) < len(self._voices):
            self._close()
            self._voice = self._voices[index]
        elif atom == WORD_GAP:
            self._segment.has_space = self._segment.is_space_kept = bool(self._segment.text)
        else:
            if self._ends_before(self._segment, atom, is_word):
                self._close()
            if is_word or self._segment.text:
                self._add(self._segment, atom, span, language)
            else:
                self._hold_lead(self._segment.lead, atom, span)

    def _add(self, segment: _Segment, atom: str, span: Span, language: str | None) -> None:
        if not segment.text:
            first_span = segment.lead[0][1] if segment.lead else span
            segment.start = segment.end = max(segment.start, first_span[0])
            segment.is_unspaced = is_unspaced(atom[0])
            for mark, mark_span in segment.lead:
                self._append(segment, mark, mark_span)
        segment.language = segment.language or language
        if atom == " ":
            segment.has_space = True
        elif atom == "\n":
            if not segment.comma:
                self._punctuate(segment)
                segment.is_at_sentence_end = True
            segment.has_space = True
        elif atom in _COMMAS:
            self._pause(segment, atom, span)
        else:
            self._append(segment, atom, span)
        if self._ends_after(segment, atom):
            self._close()

    def _ends_before(self, segment: _Segment, atom: str, is_word: bool) -> bool:
        if atom in " \n":
            return False
        gap = spoken_length(segment.comma) + segment.has_space
        if segment.length + gap + max(spoken_length(atom), _RESERVE) + _RESERVE > MAX_LENGTH:
            return True
        if not segment.is_at_sentence_end or not (is_word or atom in _OPENERS):
            return False
        if not (segment.has_space or is_unspaced(atom[0]) or segment.text[-1] > "\u2e7f"):
            return False
        # A sentence in another script may need its numbers read in another language.
        is_other_script = (
            atom[0].isalpha()
            and not self._detector.stated
            and segment.language is not None
            and (segment.language not in ("zh", "yue", "ja", "ko")) != (atom[0] < "\u1100")
        )
        return segment.length >= segment.least_sentence or is_other_script

    def _ends_after(self, segment: _Segment, atom: str) -> bool:
        if segment.length < segment.least_sentence:
            return False
        if atom == "\n" or (atom == " " and segment.is_at_sentence_end):
            return True
        if segment.is_at_sentence_end and not segment.open_marks and atom in _LAST_MARKS:
            return True
        if segment.length < segment.least_clause:
            return False
        if atom == " ":
            return bool(segment.comma) or segment.text[-1] in ";:—–"
        return atom in "，、；："

    def _hold_lead(self, lead: list[tuple[str, Span]], atom: str, span: Span) -> None:
        if atom == "\n" or atom[0] in _ENDINGS + _COMMAS + _CLOSERS:
            lead.clear()
        elif atom != " ":
            lead.append((atom, span))
            del lead[:-_MAX_LEAD]
        elif lead and lead[-1][0] in "\"'-–—":
            lead.clear()

    def _pause(self, segment: _Segment, comma: str, span: Span) -> None:
        last = segment.text[-1]
        if segment.comma or (last in _ENDINGS and (segment.has_space or last > "\u2e7f")):
            return
        written = "," if comma == PAUSE else comma
        segment.comma = self._in_script(segment, written)
        segment.comma_span = span
        segment.has_space = comma == PAUSE
        segment.is_at_sentence_end = False
        segment.end = max(segment.end, span[1])

    def _append(self, segment: _Segment, atom: str, span: Span) -> None:
        if atom == ".":
            atom = self._in_script(segment, atom)
        if atom[-1] in _STOPS + ".…":
            is_abbreviation = atom == "." and ABBREVIATION.search(segment.text[-12:])
            segment.is_at_sentence_end = not is_abbreviation
        elif atom not in _TRAILERS:
            segment.is_at_sentence_end = False
        is_closing_quote = atom in _CLOSING_QUOTES or (atom == '"' and atom in segment.open_marks)
        if atom in _OPENERS or (atom == '"' and '"' not in segment.open_marks):
            segment.open_marks.append(atom)
        elif segment.open_marks and atom in _CLOSERS + '"':
            segment.open_marks.pop()
        segment.end = max(segment.end, span[1])
        if segment.comma and not segment.has_space and is_closing_quote:
            segment.comma += atom
            segment.comma_span = (segment.comma_span[0], span[1])
            return
        space = " " if segment.has_space and self._keeps_space(segment, atom) else ""
        if segment.comma:
            self._write(segment, segment.comma, segment.comma_span)
        if space:
            self._write(segment, space, _NOWHERE)
        is_tag = atom in _MODEL_TAGS or FIRST_OWN_TAG <= atom <= LAST_OWN_TAG
        self._write(segment, atom, _NOWHERE if is_tag else span)
        segment.comma = ""
        segment.has_space = segment.is_space_kept = False

    def _keeps_space(self, segment: _Segment, atom: str) -> bool:
        if not self._normalize or segment.is_space_kept:
            return True
        if atom in _STOPS + ".)":  # left by a dropped emoji or mark
            return False
        sides = ((segment.comma or segment.text)[-1], atom[0])
        if any(side in WIDE_PUNCTUATION for side in sides):
            return False
        return not (any if segment.is_unspaced else all)(map(is_unspaced, sides))

    def _in_script(self, segment: _Segment, mark: str) -> str:
        is_wide = self._normalize and segment.is_unspaced and is_unspaced(segment.text[-1])
        return _WIDE_FORMS.get(mark, mark) if is_wide else mark

    def _punctuate(self, segment: _Segment) -> None:
        if segment.text.rstrip(_TRAILERS)[-1] not in _ENDINGS:
            language = self._detector.detect(segment.text, segment.language)
            stop = "。" if language in ("zh", "yue", "ja") else "."
            self._write(segment, stop, segment.comma_span if segment.comma else _NOWHERE)
        self._write(segment, segment.comma[1:], segment.comma_span)

    def _write(self, segment: _Segment, text: str, span: Span) -> None:
        segment.text += text
        segment.unsent_spans += [span] * len(text.translate(self._restore))
        segment.length += spoken_length(text)

    def _send(self, segment: _Segment) -> None:
        if text := segment.text[segment.num_sent :]:
            # Next to Chinese, a space may yet be dropped.
            is_space_certain = segment.has_space and not (
                segment.is_unspaced or is_unspaced(text[-1])
            )
            is_word_end = text[-1].isalpha() and (is_space_certain or bool(segment.comma))
            spans = tuple(segment.unsent_spans)
            text = text.translate(self._restore)
            self._events.append(Words(text, is_word_end, spans, self._voice))
            segment.unsent_spans = []
            segment.num_sent = len(segment.text)

    def _close(self) -> None:
        segment = self._segment
        if not segment.text:
            return
        self._punctuate(segment)
        self._send(segment)
        language = self._detector.previous = self._detector.detect(segment.text, segment.language)
        text = segment.text.translate(self._restore)
        self._events.append(SegmentEnd(text, segment.start, segment.end, language, self._voice))
        self._segment = _Segment(start=segment.end)
