"""Tells the user of cosyvoice-narrate which words of the input are not spoken."""

import argparse
import re
import sys
from collections.abc import Iterable

from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.cli import narrate_run
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.record import Place, Record
from cosyvoice_vllm.narration.script import SENTENCE_BREAK
from cosyvoice_vllm.text import left_out

# The normaliser drops no word of a text that has only these, and it is slow on a whole book.
_PLAIN = re.compile(
    r"""[A-Za-z0-9À-ɏ\u3400-\u9fff ,.;:!?'"“”‘’()—–…，。！？；：、「」《》（）-]*"""
)


def report(
    args: argparse.Namespace, recipe: Recipe, record: Record, passages: Iterable[Passage]
) -> None:
    """Add what the normaliser will drop to the record, sum it up, and write it to --left-out."""
    options = narrate_run.reading_options(args, recipe)
    for number, passage in enumerate(passages):
        if _PLAIN.fullmatch(passage.text.replace(SENTENCE_BREAK, "")):
            continue
        for omission in left_out(passage.text, **options):
            if omission.is_words:
                text = passage.text[omission.start : omission.end].replace(SENTENCE_BREAK, "")
                record.add(Place(sys.maxsize, number, passage.place), omission.rule, text)
    if args.left_out:
        args.left_out.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(args.left_out) as file:
            file.writelines(f"{line}\n".encode(errors="replace") for line in record.lines())
    if record.entries:
        advice = "" if args.left_out else " (--left-out FILE lists it all)"
        print(f"Not spoken{advice}:", *record.summary(), sep="\n  ", file=sys.stderr)
