"""Lays out a flow batch, with one row for each block, whichever segment it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.core.voice import Voice

# Columns of the block table. A block attends to its run's cached pages, and then to the first
# NUM_VISIBLE tokens of the batch from FIRST_ROW on. So only a block that a later batch will read
# needs a page: the last run of a segment, and all of a non-streaming one, need none.
NUM_PAST, FIRST_ROW, NUM_VISIBLE, WRITE_PAGE, PAGES = range(5)
NO_PAGE = NO_TOKEN = -1


@dataclass(frozen=True)
class Run:
    """Asks the flow for consecutive blocks of one segment, counted from its prompt's start."""

    voice: Voice
    tokens: Sequence[int]  # those after the prompt, with the look-ahead unless the segment ends
    end_block: int
    past_pages: Sequence[int] = ()  # the run starts after these
    new_pages: Sequence[int] = ()  # for as many of its first blocks as are worth keeping
    streaming: bool = True  # otherwise every block sees every other
    sink: Sink | None = None

    @property
    def num_blocks(self) -> int:
        """How many blocks the run computes."""
        return self.end_block - len(self.past_pages)

    @property
    def num_tokens(self) -> int:
        """How many tokens the segment has so far, the prompt's included."""
        return len(self.voice.tokens) + len(self.tokens)


@dataclass(frozen=True)
class Span:
    """Says which rows of the batch one run has, and which pages it reads and writes."""

    rows: range
    past_pages: list[int]
    new_pages: list[int]
    num_visible: list[int]


@dataclass(frozen=True)
class Blocks:
    """Holds a batch's block table, which tells attention and convolutions what each row sees."""

    table: Tensor  # [rows, PAGES + most blocks in a segment], int32
    block_tokens: int

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def index(self) -> Tensor:
        """Each row's block number within its segment."""
        rows = self.table.new_ones(len(self)).cumsum(0) - 1
        return rows - self.table[:, FIRST_ROW] + self.table[:, NUM_PAST]

    @cached_property
    def spans(self) -> list[Span]:
        """The batch's runs. Reading them waits for the device, so the kernels do not use them."""
        spans = []
        for first, group in groupby(self.table.tolist(), key=lambda row: row[FIRST_ROW]):
            rows = list(group)
            spans.append(
                Span(
                    rows=range(first, first + len(rows)),
                    past_pages=rows[0][PAGES : PAGES + rows[0][NUM_PAST]],
                    new_pages=[row[WRITE_PAGE] for row in rows if row[WRITE_PAGE] != NO_PAGE],
                    num_visible=[row[NUM_VISIBLE] for row in rows],
                )
            )
        return spans


def pack(
    runs: Sequence[Run], num_rows: int, max_blocks: int, config: FlowConfig
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], NDArray[np.float32]]:
    """Lay out the table, tokens, prompt mel and speaker of each row.

    Spare rows attend only to themselves.
    """
    size = config.block_tokens
    width = config.block_tokens + config.lookahead_tokens
    table = np.zeros((num_rows, PAGES + max_blocks), np.int32)
    table[:, FIRST_ROW] = np.arange(num_rows)
    table[:, NUM_VISIBLE] = 1
    table[:, WRITE_PAGE] = NO_PAGE
    tokens = np.full((num_rows, width), NO_TOKEN, np.int32)
    mel = np.zeros((num_rows, config.block_frames, config.num_mels), np.float32)
    speakers = np.zeros((num_rows, config.embedding_size), np.float32)

    row = 0
    for run in runs:
        first = row
        past = len(run.past_pages)
        sequence = [*run.voice.tokens.tolist(), *run.tokens]
        for block in range(past, run.end_block):
            last = block + 1 if run.streaming else run.end_block
            visible = min(last * size, len(sequence)) - past * size
            page = run.new_pages[block - past] if block - past < len(run.new_pages) else NO_PAGE
            table[row, : PAGES + past] = [past, first, visible, page, *run.past_pages]
            own = sequence[block * size : block * size + width]
            tokens[row, : len(own)] = own
            prompt = run.voice.mel[block * config.block_frames :][: config.block_frames]
            mel[row, : len(prompt)] = prompt
            speakers[row] = run.voice.embedding
            row += 1
    return table, tokens, mel, speakers
