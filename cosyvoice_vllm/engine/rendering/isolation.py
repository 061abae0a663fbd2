"""Keeps one item's failure from the rest of its batch."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


def run_isolated(run: Callable[[Sequence[_T]], None], items: Sequence[_T]) -> dict[_T, Exception]:
    """Run all together and, if that fails, each alone. Returns those that fail alone too."""
    try:
        if items:
            run(items)
        return {}
    except Exception as error:
        if len(items) == 1:
            _log.exception("The flow or the vocoder failed")
            return {items[0]: error}
        _log.warning("A batch of %d failed with %r; running each alone", len(items), error)
    return {item: error for one in items for item, error in run_isolated(run, [one]).items()}
