"""The rewriting that comes before numbers are read, in its order."""

from collections.abc import Mapping
from functools import lru_cache

from cosyvoice_vllm.text.markup import MARKUP, SPECIAL_TOKENS
from cosyvoice_vllm.text.patterns import any_of
from cosyvoice_vllm.text.phonemes import LOOKALIKES, PHONEMES
from cosyvoice_vllm.text.pronunciations import compile_pronunciations
from cosyvoice_vllm.text.rewriter import Matcher, Rule, RuleMatcher
from cosyvoice_vllm.text.wrapping import UNWRAP


def matchers(
    pronunciations: Mapping[str, str] | None,
    own_tags: Mapping[str, str],
    *,
    normalize: bool,
    extended: bool,
) -> list[Matcher]:
    """The matchers to apply in turn. `extended` is for a model with pinyin and phoneme tags."""
    own: list[Matcher] = [_own_tags(tuple(own_tags.items()))] if own_tags else []
    stages = [UNWRAP, *own, SPECIAL_TOKENS]
    if extended:
        stages.append(PHONEMES)
    if pronunciations:
        stages.append(
            compile_pronunciations(pronunciations, normalize=normalize, extended=extended)
        )
        stages += own  # for those in a respelling
    if normalize:
        stages.append(MARKUP)
    if extended:
        stages.append(LOOKALIKES)
    return stages


@lru_cache(maxsize=4)
def _own_tags(pairs: tuple[tuple[str, str], ...]) -> Matcher:
    stand_ins = dict(pairs)
    return RuleMatcher(r"[<\[]", [Rule(any_of(stand_ins), lambda match: stand_ins[match[0]])])
