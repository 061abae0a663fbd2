"""Reads a caller's JSON. Its values are counted first, since each costs far more than its bytes."""

import json
from typing import Any

from cosyvoice_vllm.core.errors import InvalidRequestError


def load_json(text: str, max_values: int) -> Any:
    """Unlike pydantic's parser, this keeps half of a surrogate pair, which JavaScript can send."""
    if _has_more_values(text, max_values):
        raise InvalidRequestError(f"The JSON holds more than {max_values:,} values.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"Invalid JSON: {error}.") from None


def _has_more_values(text: str, limit: int) -> bool:
    if _count_marks(text) <= limit:
        return False
    most_quotes = 4 * (limit + 1)  # two around each name and two around each value
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', most_quotes + 1)
    return len(pieces) > most_quotes + 1 or _count_marks("".join(pieces[::2])) > limit


def _count_marks(text: str) -> int:
    """One of these comes before each value but the outermost."""
    return sum(map(text.count, ",[{"))
