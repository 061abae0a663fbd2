"""Makes paragraphs whole that a page's end, double spacing or a converter has cut."""

import re

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind

_LEAST_LINE_COLUMNS = 25
_LEAST_PAGE_COLUMNS = 60
_BARE_PAGE = re.compile(r"\[? ?(\d{1,3}) ?\]?")


def mend_paragraphs(book: Book) -> None:
    """Join the paragraphs that were cut, and take out the page numbers between them."""
    runs: list[list[Block]] = []
    is_after_page = False
    pages = _page_numbers(book.blocks)
    for index, block in enumerate(book.blocks):
        if index in pages:
            book.record.add(block.place, "page number", block.text)
            is_after_page = True
            continue
        may_go_on = _is_running(block) and (is_after_page or block.text[:1].islower())
        if may_go_on and runs and _is_open(runs[-1][-1]) and runs[-1][-1].matter == block.matter:
            runs[-1].append(block)
        else:
            runs.append([block])
        is_after_page = False
    for run in runs:
        run[0].text = signs.tidy("\n".join(block.text for block in run))
    book.blocks = [run[0] for run in runs]


def _page_numbers(blocks: list[Block]) -> set[int]:
    """Find the paragraphs such as "Page 12", and the bare numbers that count pages in order."""
    following = [*(block.text for block in blocks[1:]), ""]
    found = set()
    series: list[list[int]] = []
    expected: dict[int, list[int]] = {}  # the series that each number would continue
    num_columns = 0  # of text since the last number
    for index, block in enumerate(blocks):
        if not (_is_running(block) and signs.is_page_number(block.text)):
            num_columns += columns(block.text)
        elif bare := _BARE_PAGE.fullmatch(block.text):
            number = int(bare[1])
            own = expected.pop(number, None) or expected.pop(number - 1, [])
            if not own or num_columns < _LEAST_PAGE_COLUMNS:
                own = []
                series.append(own)
            own.append(index)
            expected[number + 1] = own
            num_columns = 0
        elif num_columns and not signs.is_page_number(following[index]):
            found.add(index)
            num_columns = 0
    for own in series:
        # Numbered sections also run in order, but begin at 1 and never cut a sentence.
        cuts_sentence = any(
            index and _is_open(blocks[index - 1]) and not following[index][:1].isupper()
            for index in own
        )
        is_mid_book = len(own) > 2 and blocks[own[0]].text != "1"
        if is_mid_book or (len(own) > 1 and cuts_sentence):
            found.update(own)
    return found


def _is_running(block: Block) -> bool:
    return block.kind == Kind.PARAGRAPH and not (block.is_item or block.speaker)


def _is_open(block: Block) -> bool:
    is_long = columns(block.text) > _LEAST_LINE_COLUMNS
    return _is_running(block) and is_long and not ends_sentence(block.text)
