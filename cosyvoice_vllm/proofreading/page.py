"""Writes the page of doubtful segments: one HTML file with its audio inside, and no script."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from cosyvoice_vllm.audio import Encoder, default_rate
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.proofreading.comparison import Comparison
from cosyvoice_vllm.proofreading.proofreader import Recording
from cosyvoice_vllm.text.spanned import Span

_SIGNATURE = b'<!doctype html>\n<meta name="generator" content="cosyvoice-proofread">\n'
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; media-src data:">
<style>
:root { color-scheme: light dark; }
body { font: 1rem/1.5 system-ui; max-width: 50rem; margin: auto; padding: 1rem; }
article { border-top: 1px solid gray; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; }
dl { display: grid; grid-template-columns: 5rem 1fr; gap: .5rem; }
dd { margin: 0; }
mark:empty::before { content: "‸"; }
code { user-select: all; }
</style>
"""


@dataclass(frozen=True)
class Doubt:
    """A segment that someone should listen to."""

    row_id: str
    number: int | None  # of the segment in its row, from 1. None stands for the whole row
    text: str  # as the user wrote it
    problem: str
    comparison: Comparison | None = None
    recording: Recording | None = None


def check_page_path(path: Path) -> None:
    """Refuse to replace a file that is not such a page."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InvalidRequestError(f"{path} would be overwritten. Move it, or rename it.")


def write_page(path: Path, title: str, doubts: Iterable[tuple[Doubt, str, str]]) -> int:
    """Write each doubt with its place and the command that retakes it. Return their number."""
    count = 0
    with open_atomically(path) as file:
        heading = f"Proofreading of {escape(title)}"
        head = f"{_HEAD}<title>{heading}</title>\n<h1>{heading}</h1>\n"
        file.write(_SIGNATURE + head.encode(errors="replace"))
        for doubt, place, command in doubts:
            file.write(_article(doubt, place, command).encode(errors="replace"))
            count += 1
        file.write(f"<footer>Doubtful segments: {count}.</footer>\n".encode())
    return count


def _article(doubt: Doubt, place: str, command: str) -> str:
    fields = {"Text": escape(doubt.text)}
    if found := doubt.comparison:
        fields["Given"] = _marked(found.said, [each.said for each in found.differences])
        fields["Heard"] = _marked(found.heard, [each.heard for each in found.differences])
    fields["Doubt"] = escape(doubt.problem)
    if doubt.recording and len(doubt.recording.samples):
        fields["Listen"] = _player(doubt.recording)
    fields["Retake"] = f"<code>{escape(command)}</code>"
    lines = [f'<dt>{name}<dd class="{name.lower()}">{html}' for name, html in fields.items()]
    return f"<article><h2>{escape(place)}</h2><dl>{''.join(lines)}</dl></article>\n"


def _marked(text: str, spans: list[Span]) -> str:
    html = ""
    position = 0
    for start, end in spans:
        html += f"{escape(text[position:start])}<mark>{escape(text[start:end])}</mark>"
        position = end
    return html + escape(text[position:])


def _player(recording: Recording) -> str:
    encoder = Encoder(Encoding.MP3, recording.rate, default_rate(Encoding.MP3, recording.rate))
    data = base64.b64encode(encoder.encode(recording.samples) + encoder.finish()).decode()
    return f'<audio controls preload="none" src="data:audio/mpeg;base64,{data}"></audio>'
