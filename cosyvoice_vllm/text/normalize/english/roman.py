"""English rules for Roman numerals."""

from cosyvoice_vllm.text.normalize.numerals import english_ordinal, english_pairs
from cosyvoice_vllm.text.normalize.rules import RuleList
from cosyvoice_vllm.text.patterns import Match

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_END = r"(?![\w&]|['’](?!s\b)\w|\.[A-Za-z])"
_TO_39 = r"(?=[IVX])X{0,3}(?:I[XV]|V?I{0,3})"
_ANY = r"(?=[MDCLXVI])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})"

_COUNTED = (
    "chapter|part|book|volume|vol\\.|act|scene|canto|section|article|title|appendix|annex|schedule"
    "|table|figure|plate|page|psalm|stave|letter|episode|season|phase|stage|type|class|grade|level"
    "|tier|division|category|mark|world war|super bowl|amendment|vatican|apollo|factor|round|unit"
    "|saturn"
)
_AFTER_COUNTED = rf"(?<=\b(?i:{_COUNTED})(?i:s (?:[IVXL]+(?:,? and |, | to | or |[-–]))*| ))"
_RULERS = (
    "Henry|Edward|George|William|Charles|James|Richard|John|Mary|Elizabeth|Louis|Philip|Philippe"
    "|Francis|Frederick|Friedrich|Wilhelm|Ludwig|Otto|Leopold|Ferdinand|Joseph|Napoleon|Peter|Ivan"
    "|Nicholas|Alexander|Catherine|Paul|Pius|Leo|Gregory|Benedict|Clement|Innocent|Urban|Boniface"
    "|Sixtus|Julius|Constantine|Justinian|Darius|Xerxes|Ramesses|Ramses|Thutmose|Amenhotep|Ptolemy"
    "|Cleopatra|Alfonso|Carlos|Felipe|Isabella|Gustav|Carl|Christian|Harald|Olaf|Margrethe|Robert"
    "|David|Albert|Maximilian|Emmanuel|Mehmed|Suleiman|Selim|Murad|Abdullah|Hassan|Mohammed|Rama"
)
_TITLE = (
    r"(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Sultan|Pharaoh|Prince|Duke|Shah)"
    r"(?: \p{Lu}\p{Ll}+){1,2}"
)
_NAME = rf"\b(?:{_TITLE}|(?i:{_RULERS})(?<=\p{{Lu}}\w+))"
# "I" is a pronoun in "I told Mary I would", so the name must open its phrase.
_OPENING = r"(?:^|[\n.,;:(\"“] ?|\b(?i:of|by|under|and|when|was|after|succeeded) )"
_PRONOUN_VERB = r"(?! (?:am|have|do|don['’]t|think|know|love|want|can|will|shall|beg|hope|say)\b)"
_AFTER_RULER = rf"(?<={_NAME} )(?!I\b)|(?<=(?:\b{_TITLE}|{_OPENING}{_NAME}) )(?=I{_PRONOUN_VERB})"
# Numerals that are also abbreviations need a name before them.
_ABBREVIATION = r"(?:IV|VI|XI|XX|XXX)\b"
_AFTER_NAME = r"(?<=\b\p{Lu}\p{Ll}+(?<!\b(?:The|An|This|That|His|Her|My|Your|No|Start|Give|Use)) )"
# A lone V is a numeral at the end of a title, but not as a key, a symbol or an initial.
_AFTER_TITLE = r"(?<=\b\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+(?<!Ctrl|Control|Command|Cmd|Shift|Alt) )"

_ORDINALS = (
    rf"(?:{_AFTER_RULER}|(?<=\b(?:{_RULERS})(?: \p{{Lu}}[\w.]+){{1,2}},? )(?=I[IV]))"
    rf"(?<!\b(?i:{_COUNTED}) ){_TO_39}{_END}"
)
_CENTURIES = rf"\b(?<numeral>(?!I\b){_TO_39})(?:th\b|(?= (?i:century|dynasty|olympiad|corps)\b))"
_CARDINALS = "|".join(
    [
        rf"{_AFTER_COUNTED}(?=[A-Z]{{2}}|[VX]|(?<=CHAPTER |Chapter |Bowl )[LC]){_ANY}{_END}",
        rf"{_AFTER_COUNTED}(?=[ivx]{{2}})(?i:{_TO_39}){_END}",
        # "Part I" is a numeral, and "the part I like" is not.
        rf"{_AFTER_COUNTED}(?<=\p{{Lu}}[\w.]+ )(?<!(?i:the|an?) (?:Book|Part|Letter) )I{_END}",
        rf"{_AFTER_COUNTED}I(?= (?:diabetes|cancer|trials?|errors?|clinical|(?:and|or|to) II)\b)",
        rf"(?<![\w&.'’])(?:(?!{_ABBREVIATION})|{_AFTER_NAME})(?=[IVX]{{2}}){_TO_39}{_END}",
        rf"{_AFTER_TITLE}V(?![\w'’-]|\.? \p{{Lu}}|\. $| ?=)",
        rf"\b(?=M[CDM][A-Z]{{2}}){_ANY}{_END}",
        # A heading, or an item of a list.
        rf"(?<=(?:^|\n) *){_ANY}(?<=[IVX]|[A-Z]L)(?=[.:)] (?![A-Z]\.)|\.? *\n)",
        rf"(?<=(?<!\w)\()(?:(?=[ivx]{{2}})|(?<=(?:^|\n|: )\()(?=i))(?i:{_TO_39})(?=\))",
    ]
)
# What the reader holds for these rules. It cannot see past the word.
CANDIDATE = (
    rf"(?:\b|(?<=WW))(?:(?=[MDCLXVI]{{2}}){_ANY}(?:th)?|(?=[ivx]{{2}}|(?<=\()i\))(?i:{_TO_39}))\b(?<=\w)"
    rf"|\b(?=[IVXLC]\b)(?:{_AFTER_COUNTED}|{_AFTER_RULER}|{_AFTER_TITLE}(?=V)"
    r"|(?<=(?:^|\n) *)(?=.[.:)\n]))|\bWWI\b"
)


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    return sum(
        -value if value < after else value
        for value, after in zip(values, [*values[1:], 0], strict=True)
    )


def _cardinal(match: Match) -> str:
    value = _value(match[0])
    return english_pairs(value) if value > 1000 else str(value)


RULES: RuleList = [
    (r"\bWW(II?)\b", lambda match: f"World War {len(match[1])}"),
    (_ORDINALS, lambda match: f"the {english_ordinal(_value(match[0]))}"),
    (_CENTURIES, lambda match: english_ordinal(_value(match["numeral"]))),
    (_CARDINALS, _cardinal),
]
