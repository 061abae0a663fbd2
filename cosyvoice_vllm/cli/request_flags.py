"""The request options that the commands which speak all take as flags."""

import argparse
from pathlib import Path
from typing import Any

from cosyvoice_vllm.cli import common
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Mode

_NAMES = (
    *("voice", "reference_audio", "reference_text", "mode", "instruction"),
    *("language", "normalize", "speed", "volume", "trim_silence", "seed"),
)


def add_flags(
    group: argparse._ActionsContainer, seed_help: str, *, has_sound_flags: bool = True
) -> None:
    """Add the flags. Without `has_sound_flags`, the command itself levels and trims the sound."""
    add = group.add_argument
    add("--voice", metavar="V", help="a voice's name (default: the model's first)")
    add("--reference-audio", type=Path, metavar="CLIP", help="clone the voice in this clip")
    add("--reference-text", metavar="T", help="what the clip says")
    add("--mode", choices=[*map(str, Mode)], help="(default: auto)")
    add("--instruction", metavar="T", help='how to speak, such as "Speak slowly."')
    add(
        "--lang",
        dest="language",
        metavar="L",
        help="zh, yue, en, ja, ko, de, fr, es, it or ru (default: detected)",
    )
    add(
        "--no-normalize",
        dest="normalize",
        action="store_const",
        const=False,
        help="leave numbers, symbols and Markdown alone",
    )
    add("--pronunciations", type=Path, metavar="FILE", help="one `term = respelling` a line")
    add(
        "--input-encoding",
        metavar="NAME",
        help="of text files that are not Unicode, such as cp1252 (default: detected)",
    )
    add("--speed", type=float, help="from 0.25 to 4")
    if has_sound_flags:
        add("--volume", type=float, help="a factor on the samples, from 0 to 4")
        add(
            "--trim-silence",
            action=argparse.BooleanOptionalAction,
            help="drop the silence before the first sound (default: as the server does)",
        )
    add("--seed", type=int, metavar="N", help=seed_help)


def given_options(args: argparse.Namespace, *others: str) -> dict[str, Any]:
    """Return the options that were given, with the flags named `others`. A clip is still a path."""
    given = {name: v for name in (*_NAMES, *others) if (v := vars(args).get(name)) is not None}
    if args.pronunciations:
        given["pronunciations"] = common.read_pronunciations(
            args.pronunciations, args.input_encoding
        )
    return given


def model_text_options(model_dir: str | None) -> dict[str, Any]:
    """The arguments with which `split_text` reads as that model does, or else as CosyVoice2."""
    if model_dir is None:
        return {"opening": True}
    with needs_server("[text]"):
        from cosyvoice_vllm.checkpoint.config import QWEN_FOLDER
        from cosyvoice_vllm.checkpoint.folder import identify
        from cosyvoice_vllm.text.tokenizer import read_added_tokens
    extended = identify(model_dir).has_extended_text
    tokenizer = Path(model_dir).expanduser() / QWEN_FOLDER
    added_tokens = read_added_tokens(tokenizer) if tokenizer.is_dir() else ()
    return {"opening": True, "extended": extended, "added_tokens": added_tokens}
