"""The text pipeline: clean, obey SSML, keep tags, respell, drop markup, read numbers, segment."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from cosyvoice_vllm.text.asides import Asides
from cosyvoice_vllm.text.characters import UNSPACED, WIDE_PUNCTUATION, clean
from cosyvoice_vllm.text.clauses import TAIL_LENGTH, ends_a_clause
from cosyvoice_vllm.text.events import SegmentEnd, TextEvent
from cosyvoice_vllm.text.katakana import Katakana
from cosyvoice_vllm.text.language import Detector, parse_language, writes_day_first
from cosyvoice_vllm.text.markup import COLOURS, MARKUP, SPECIAL_TOKENS
from cosyvoice_vllm.text.normalize.reader import Reader
from cosyvoice_vllm.text.omissions import UNSEEN, Omission
from cosyvoice_vllm.text.patterns import Pattern, any_of
from cosyvoice_vllm.text.phonemes import LOOKALIKES, PHONEMES
from cosyvoice_vllm.text.pronunciations import compile_pronunciations
from cosyvoice_vllm.text.rewriter import Matcher, Rewriter, Rule, RuleMatcher
from cosyvoice_vllm.text.segmenter import Segmenter
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.ssml import Ssml
from cosyvoice_vllm.text.tags import PAUSE, RESTORE_TAGS, TAG_PATTERN, WORD_GAP, own_stand_ins
from cosyvoice_vllm.text.wrapping import UNWRAP

_CHINESE_SPACE = Pattern(
    f"(?<=[{UNSPACED}{WIDE_PUNCTUATION}]) | (?=[{UNSPACED}{WIDE_PUNCTUATION}])"
)
_MAY_START_TAG = Pattern(r"[<＜\[\x1b]")
_MODEL_TAG = Pattern(TAG_PATTERN)
# Where a tag parted two words. A space stands for it, unless the words need none.
_NEEDLESS_GAP = Pattern(
    rf"(?<=^|[\s{UNSPACED}{WIDE_PUNCTUATION}])\0[\0 ]*| *\0[\0 ]*(?=$|[\n.,;:!?{WIDE_PUNCTUATION}])"
)
_GAP = Pattern(r"\0[\0 ]*")


class TextStream:
    """Turns one request's text into segments.

    How the text is cut into pushes never matters, except that an opening instruction which begins
    as few do is found only if the first push holds its delimiter.
    """

    def __init__(
        self,
        *,
        language: str | None = None,
        normalize: bool = True,
        pronunciations: Mapping[str, str] | None = None,
        voice_tags: bool = True,
        opening: bool = False,
        extended: bool = False,
        added_tokens: Iterable[str] = (),
        on_omission: Callable[[Omission], object] = lambda _: None,
    ) -> None:
        """The first four arguments are the request's options of those names.

        With `opening`, the text may begin with an instruction and <|endofprompt|>. `extended` is
        for CosyVoice3, which has phoneme tags and more European languages, and wants Japanese as
        katakana. `added_tokens` are a fine-tune's own. `on_omission` is told of all that is left
        out, though not in order.
        """
        stated = parse_language(language)
        own_tags = own_stand_ins(added_tokens)
        ssml = Ssml(normalize=normalize, voice_tags=voice_tags)
        own = [_own_tag_matcher(tuple(own_tags.items()))] if own_tags else []
        stages = [UNWRAP, *own, SPECIAL_TOKENS]
        if extended:
            stages.append(PHONEMES)
        if pronunciations:
            terms = compile_pronunciations(pronunciations, normalize=normalize, extended=extended)
            stages += [terms, *own]  # a respelling may hold a fine-tune's tags too
        if normalize:
            stages.append(MARKUP)
        if extended:
            stages.append(LOOKALIKES)
        self._normalize = normalize
        self._asides = Asides(opening=opening)
        self._colours = Rewriter(COLOURS)
        self._ssml = Rewriter(ssml)
        self._rewriters = [Rewriter(matcher) for matcher in stages]
        self._tail = ""  # of the text since the last flush
        day_first = writes_day_first(language)
        self._reader = Reader(Detector(stated, extended), normalize=normalize, day_first=day_first)
        self._katakana = Katakana(stated) if extended and normalize else None
        self._segmenter = Segmenter(Detector(stated, extended), ssml.voices, own_tags, normalize)
        self._on_omission = on_omission

    @property
    def opening(self) -> str:
        """The instruction that the text opened with, if any. It is known before the first event."""
        return self._asides.instruction

    @property
    def is_at_clause_end(self) -> bool:
        """Whether a flush now would cut nothing that belongs together."""
        tail = self._tail + self._asides.flushable[-TAIL_LENGTH:]
        return bool(tail) and not self._ssml.is_holding and ends_a_clause("\n" + tail)

    def end_early(self, *, at_clause: bool) -> None:
        """End one segment at the next sentence's end however short it is, or at a clause's too."""
        self._segmenter.end_early(at_clause=at_clause)

    def push(self, text: str) -> list[TextEvent]:
        """Add text, and return the events that it completes."""
        return self._read(map(self._rewrite, self._asides.push(text)))

    def flush(self, *, is_last: bool = True) -> list[TextEvent]:
        """Speak what is pending and close the open segment. What follows starts a new line.

        Unless the text ends here, an open <think> goes on waiting for its end.
        """
        return self._read(self._held_parts(is_last)) + self._segmenter.push([], is_final=True)

    def _held_parts(self, is_last: bool) -> Iterator[Spanned]:
        """What the rewriting has held back, and a line break that releases the later stages."""
        yield from map(self._rewrite, self._asides.flush(is_last))
        end = self._asides.input_length
        yield self._rewrite(Spanned("\n", [(end, end)]), is_final=True)

    def _rewrite(self, text: Spanned, *, is_final: bool = False) -> Spanned:
        """Obey or drop what is written around the words."""
        text = clean(self._colours.push(text, is_final=is_final), normalize=self._normalize)
        text = self._ssml.push(text, is_final=is_final)
        self._tail = "" if is_final else (self._tail + text.text)[-TAIL_LENGTH:]
        for rewriter in self._rewriters:
            text = rewriter.push(text, is_final=is_final)
        return text

    def _read(self, parts: Iterable[Spanned]) -> list[TextEvent]:
        """Spell out the numbers of rewritten text, and cut it into segments."""
        events = []
        for part in parts:
            pieces = self._reader.push(part)
            if self._katakana:
                pieces = self._katakana.push(pieces)
            for text in (part, *(piece.text for piece in pieces)):
                for omission in text.omissions:
                    self._on_omission(omission)
            events += self._segmenter.push(pieces, is_final=False)
        return events


@lru_cache(maxsize=4)
def _own_tag_matcher(pairs: tuple[tuple[str, str], ...]) -> Matcher:
    stand_ins = dict(pairs)
    return RuleMatcher(r"[<\[]", [Rule(any_of(stand_ins), lambda match: stand_ins[match[0]])])


def split_text(text: str, **options: Any) -> list[SegmentEnd]:
    """The segments of a whole text. The options are `TextStream`'s."""
    stream = TextStream(**options)
    return [event for event in stream.push(text) + stream.flush() if isinstance(event, SegmentEnd)]


def left_out(text: str, **options: Any) -> list[Omission]:
    """All that is not spoken of a whole text, in order. The options are `TextStream`'s."""
    omissions: list[Omission] = []
    split_text(text, **options, on_omission=omissions.append)
    return sorted(omissions)


def without_tags(text: str) -> str:
    """A text as a subtitle or a title shows it: as written, less its tags and what they hide."""
    if not _MAY_START_TAG.search(text):
        return text
    stream = TextStream(opening=True, voice_tags=False)
    parts = [*map(stream._rewrite, stream._asides.push(text)), *stream._held_parts(is_last=True)]
    kept = []
    done = 0
    for omission in sorted(omission for part in parts for omission in part.omissions):
        if omission.rule in UNSEEN:
            kept += [text[done : omission.start], "\0" * omission.parts_words]
            done = max(done, omission.end)
    shown = _MODEL_TAG.sub("\0", "".join(kept) + text[done:])
    return _GAP.sub(" ", _NEEDLESS_GAP.sub("", shown)).strip()


def normalize_transcript(text: str, *, katakana: bool = False) -> str:
    """A reference clip's transcript as one normalised line, with no punctuation added.

    With `katakana`, Japanese is written as CosyVoice3 reads it.
    """
    line = clean(Spanned.at(0, " ".join(text.split()) + "\n"), normalize=True)
    for matcher in (SPECIAL_TOKENS, MARKUP):
        line = Rewriter(matcher).push(line, is_final=True)
    pieces = Reader(Detector(None, extended=False), normalize=True).push(line)
    if katakana:
        pieces = Katakana(None).push(pieces)
    spoken = "".join(piece.text.text for piece in pieces).replace(PAUSE, ", ")
    spoken = _CHINESE_SPACE.sub("", " ".join(spoken.split()))
    return spoken.replace(WORD_GAP, " ").translate(RESTORE_TAGS)
