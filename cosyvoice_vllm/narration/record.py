"""The record of a file's words that are not spoken, each with its place and the rule."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_EXCERPT_LENGTH = 40


class Place(NamedTuple):
    """Where something stands in the input. Places sort in the file's order."""

    document: int = 0
    position: int = 0
    name: str = ""  # such as "line 12"


class Unspoken(NamedTuple):
    place: Place
    rule: str
    text: str


def at_line(number: int) -> Place:
    return Place(0, number, f"line {number}")


@dataclass
class Record:
    """The words of a file that are not spoken. Every rule that takes words out adds them here."""

    entries: list[Unspoken] = field(default_factory=list)

    def add(self, place: Place, rule: str, text: str) -> None:
        """Note that `text` is left out. Bare punctuation is not worth an entry."""
        if any(map(str.isalnum, text)):
            printable = "".join(letter if letter.isprintable() else " " for letter in text)
            self.entries.append(Unspoken(place, rule, " ".join(printable.split())))

    def lines(self) -> Iterator[str]:
        """Yield the whole record in the file's order, as place, rule and text between tabs."""
        for entry in sorted(self.entries, key=lambda entry: entry.place):
            yield f"{entry.place.name}\t{entry.rule}\t{entry.text}"

    def summary(self) -> Iterator[str]:
        """Yield a line for each rule, with its longest text. The rule that took most is first."""
        by_rule = defaultdict(list)
        for entry in self.entries:
            by_rule[entry.rule].append(entry)
        sizes = {rule: sum(len(own.text) for own in entries) for rule, entries in by_rule.items()}
        for rule in sorted(sizes, key=lambda rule: -sizes[rule]):
            longest = max(by_rule[rule], key=lambda entry: len(entry.text))
            count = len(by_rule[rule])
            amount = f"{sizes[rule]} characters in {count} places, such as " if count > 1 else ""
            yield f"{rule}: {amount}{longest.place.name} ({excerpt(longest.text)})"


def excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH].rstrip()}..."
