"""Normalising, segmenting and tokenising text as it arrives."""

from cosyvoice_vllm.text.events import Pause, SegmentEnd, TextEvent, Words
from cosyvoice_vllm.text.normalize.numerals import warm_up
from cosyvoice_vllm.text.omissions import OmissionWarnings
from cosyvoice_vllm.text.pronunciations import read_pronunciations
from cosyvoice_vllm.text.stream import (
    TextStream,
    left_out,
    normalize_transcript,
    split_text,
    without_tags,
)
from cosyvoice_vllm.text.tags import clean_instruction
from cosyvoice_vllm.text.tokenizer import Tokenizer

__all__ = [
    "OmissionWarnings",
    "Pause",
    "SegmentEnd",
    "TextEvent",
    "TextStream",
    "Tokenizer",
    "Words",
    "clean_instruction",
    "left_out",
    "normalize_transcript",
    "read_pronunciations",
    "split_text",
    "warm_up",
    "without_tags",
]
