"""What a voice may be called."""

import unicodedata

from cosyvoice_vllm.core.errors import InvalidRequestError

MAX_LENGTH = 128
_MOST_PARTS = 4  # that compose into one character
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


def canonical(name: str) -> str:
    """Compose a name's accents, which keyboards and file systems write in different ways.

    What is too long to be a name is left alone, since composing it can take quadratic time.
    """
    return name if len(name) > _MOST_PARTS * MAX_LENGTH else unicodedata.normalize("NFC", name)


def checked(name: str) -> str:
    """Return the canonical form of a new voice's name, or refuse it."""
    name = canonical(name)
    if not 1 <= len(name) <= MAX_LENGTH:
        raise InvalidRequestError(f"a voice's name must have 1 to {MAX_LENGTH} characters")
    if name != name.strip() or any(unicodedata.category(c) in _UNPRINTABLE for c in name):
        raise InvalidRequestError(
            f"the voice name {name!r} has a control character, or a space at its start or end"
        )
    return name
