"""Makes paragraphs whole that a page's end, double spacing or a converter has cut."""

from dataclasses import replace

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Kind

_LEAST_LINE_COLUMNS = 25


def mended(blocks: list[Block]) -> list[Block]:
    """Also without the page numbers that stand alone."""
    runs: list[list[Block]] = []
    is_after_page = False
    for block in blocks:
        if block.kind == Kind.PARAGRAPH and signs.is_page_number(block.text):
            is_after_page = True
            continue
        may_go_on = _is_running(block) and (is_after_page or block.text[:1].islower())
        if may_go_on and runs and _is_open(runs[-1][-1]):
            runs[-1].append(block)
        else:
            runs.append([block])
        is_after_page = False
    return [_joined(run) if run[1:] else run[0] for run in runs]


def _is_running(block: Block) -> bool:
    return block.kind == Kind.PARAGRAPH and not block.is_item and signs.has_words(block.text)


def _is_open(block: Block) -> bool:
    is_long = columns(block.text) > _LEAST_LINE_COLUMNS
    return _is_running(block) and is_long and not ends_sentence(block.text)


def _joined(run: list[Block]) -> Block:
    return replace(run[0], text=signs.tidy("\n".join(block.text for block in run)))
