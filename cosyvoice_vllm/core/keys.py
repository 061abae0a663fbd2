"""Keys, as they travel in an `authorization` header."""

import re
from pathlib import Path

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.text_files import read_lines

_COMMENT = re.compile(r"^#(\S*\s.*)?$|\s#.*")  # a key that is alone on its line may start with #


def checked_key(key: str) -> str:
    """Return a key if it is well formed. It has no comma, so a list cannot pass for one key."""
    if not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key)) or "," in key:
        raise ConfigurationError(
            "A key is one or more printable ASCII characters, without spaces or commas."
        )
    return key


def read_key_file(path: object) -> list[str]:
    """Read a file's keys. Comments are left out, or their words would be guessable keys."""
    try:
        lines = [_COMMENT.sub("", line.strip()) for line in read_lines(Path(str(path)))]
    except (ConfigurationError, ValueError) as error:
        raise ConfigurationError(f"The api_key_file cannot be read. {error}") from error
    keys = " ".join(lines).split()
    if not keys:
        raise ConfigurationError(f"The api_key_file {path} holds no key.")
    return keys
