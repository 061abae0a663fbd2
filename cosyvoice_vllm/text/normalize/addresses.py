"""Web addresses, e-mail addresses and file names, which every language reads piece by piece."""

import re
from collections.abc import Callable, Mapping

from cosyvoice_vllm.text.omissions import Omit

_ENDINGS = (
    "com|org|net|edu|gov|io|ai|dev|app|co|cn|uk|de|fr|jp|kr|ca|au|eu|info|tv|ly|xyz"
    "|py|js|ts|json|yaml|yml|toml|txt|md|pdf|csv|html|css|xml|exe|zip|png|jpg|docx|xlsx|wav|sh|log"
)
DOTTED_NAME = rf"(?<=[A-Za-z\d])\.(?:{_ENDINGS})(?![A-Za-z\d])"
_PATH = r"(?:[A-Za-z\d/?=&%#~+_.:@-]*[A-Za-z\d/])?"
ADDRESS = (
    r"(?<![A-Za-z\d_.+-]|&(?<![A-Za-z\d]\.[a-z]{2,4}&))(?:"
    rf"[A-Za-z\d_.+&-]+@[A-Za-z\d-]+(?:\.[A-Za-z\d-]+)+(?:/{_PATH})?"
    rf"|(?:(?:https?|ftp)://|file:///|www\.)[A-Za-z\d]{_PATH}"
    rf"|[A-Za-z\d][A-Za-z\d_.-]*{DOTTED_NAME}(?:[/:?](?=[A-Za-z\d]){_PATH})?"
    r")"
)
# The rule that drops an address's query and anchor, which nobody says aloud.
QUERY = (
    rf"[?#](?<=(?:://|www\.|{DOTTED_NAME})[A-Za-z\d/=&%~+_.:@-]*[?#])(?=\S){_PATH}(?<![?#])",
    Omit("address's query", is_words=True),
)


def read_address(address: str, marks: Mapping[str, str], digits: Callable[[str], str]) -> str:
    """The words of an address, without its scheme. `QUERY` has been dropped before."""
    address = re.sub(r"^[a-z]+:/+", "", address).rstrip("/")
    words = [
        digits(part) if part.isdigit() else "W W W" if part == "www" else marks.get(part, part)
        for part in re.findall(r"[A-Za-z]+|\d+|[.@/_:+&-]", address)
    ]
    return " ".join(words)
