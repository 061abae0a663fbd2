"""The rewriting that comes before numbers are read, in its order."""

from collections.abc import Mapping

from cosyvoice_vllm.text.markup import MARKUP, SPECIAL_TOKENS
from cosyvoice_vllm.text.phonemes import LOOKALIKES, PHONEMES
from cosyvoice_vllm.text.pronunciations import compile_pronunciations
from cosyvoice_vllm.text.rewriter import Matcher


def matchers(
    pronunciations: Mapping[str, str] | None, *, normalize: bool, extended: bool
) -> list[Matcher]:
    """`extended` is for a model that has pinyin and phoneme tags."""
    stages: list[Matcher] = [SPECIAL_TOKENS, PHONEMES] if extended else [SPECIAL_TOKENS]
    if pronunciations:
        stages.append(
            compile_pronunciations(pronunciations, normalize=normalize, extended=extended)
        )
    if normalize:
        stages.append(MARKUP)
    if extended:
        stages.append(LOOKALIKES)
    return stages
