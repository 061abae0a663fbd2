"""The only door to wetext.

wetext holds the GIL for as long as a call takes, which grows with the text. It is therefore
given one short number at a time and never a sentence, so that no other thread waits for it.
"""

from collections.abc import Callable
from functools import cache, lru_cache

from cosyvoice_vllm.core.errors import ConfigurationError

_PROBES = {("21", "en"): "twenty one", ("21", "zh"): "二十一"}


def warm_up() -> None:
    """Load the grammars now, instead of at the first number."""
    _load()


@lru_cache(maxsize=8192)
def verbalize(number: str, language: str) -> str:
    return _load()(number, lang=language)


@cache
def _load() -> Callable[..., str]:
    try:
        from wetext import normalize

        for (number, language), expected in _PROBES.items():
            if (found := normalize(number, lang=language)) != expected:
                raise ValueError(f"it reads {number} as {found!r}")
    except Exception as error:  # its native code raises several kinds for a damaged grammar
        raise ConfigurationError(
            f"The text normaliser wetext is missing or broken ({error}); install wetext==0.1.8."
        ) from error
    return normalize
