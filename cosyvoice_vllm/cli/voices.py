"""Manage stored voices, on a running server or directly in a voice folder."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from cosyvoice_vllm.audio import read_clip
from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER
from cosyvoice_vllm.cli import access_flags, common
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.core.settings import DEFAULT_MODEL
from cosyvoice_vllm.proofreading.recogniser import DEFAULT_ASR_MODEL, Recogniser

_SILENT_SECONDS = 30  # that a clip may have beside its speech


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.model_dir and not args.voice_dir:
        parser.error("--model-dir needs --voice-dir")
    with common.command(parser.prog):
        data = common.read_file(args.file) if "file" in args else b""
        is_add = args.command == "add"
        if is_add and args.transcribe:
            args.transcript = _hear(data, args.asr_model)
            if not args.transcript:
                raise InvalidRequestError(f"No words were heard in {args.file}.")
        _print(_in_folder(args, data) if args.voice_dir else _on_server(args, data))
        if is_add and args.transcript.strip() and not (args.transcribe or args.no_check):
            _check_transcript(args, data)


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    where = shared.add_mutually_exclusive_group().add_argument
    where("--server", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="(default: %(default)s)")
    where("--voice-dir", type=Path, metavar="V", help="work on this folder, with no server")
    shared.add_argument(
        "--model-dir",
        metavar="D",
        help=f"with --voice-dir: the model that add and import use (default: {DEFAULT_MODEL})",
    )
    access_flags.add_client_flags(shared)
    parser = common.new_parser("cosyvoice-voices", __doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def subcommand(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, parents=[shared], help=summary, allow_abbrev=False)

    subcommand("list", "show the voices")
    add = subcommand("add", "store the voice in a clip")
    add.add_argument("name", metavar="NAME")
    add.add_argument("file", type=Path, metavar="CLIP")
    words = add.add_mutually_exclusive_group().add_argument
    words("--transcript", default="", metavar="T", help="what the clip says")
    words("--transcribe", action="store_true", help="let a speech recogniser write the transcript")
    add.add_argument("--no-check", action="store_true", help="do not check the transcript")
    add.add_argument("--asr-model", metavar="M", help=f"(default: {DEFAULT_ASR_MODEL})")
    subcommand("remove", "delete a stored voice").add_argument("name", metavar="NAME")
    imports = subcommand("import", "store the voices of a spk2info.pt file")
    imports.add_argument("file", type=Path, metavar="FILE")
    for writer in (add, imports):
        writer.add_argument("--replace", action="store_true", help="overwrite a voice of that name")
    return parser


def _on_server(args: argparse.Namespace, data: bytes) -> list[VoiceInfo]:
    with Client(args.server, **access_flags.client_arguments(args)) as client:
        if args.command == "list":
            return client.voices()
        if args.command == "remove":
            client.remove_voice(args.name)
            return []
        if args.command == "add":
            return [client.add_voice(args.name, data, args.transcript, replace=args.replace)]
        return client.import_voices(data, replace=args.replace)


def _in_folder(args: argparse.Namespace, data: bytes) -> list[VoiceInfo]:
    with needs_server():
        from cosyvoice_vllm.checkpoint.folder import open_folder
        from cosyvoice_vllm.engine.loading import load_voices
        from cosyvoice_vllm.voices import VoiceStore

    if args.command == "remove":
        VoiceStore(args.voice_dir).remove(args.name)
        return []
    if args.command == "list" and not args.model_dir:
        return VoiceStore(args.voice_dir).list()
    library = load_voices(open_folder(args.model_dir or DEFAULT_MODEL), args.voice_dir)
    if args.command == "list":
        return library.list()
    if args.command == "add":
        return [library.add(args.name, data, args.transcript, replace=args.replace)]
    return library.import_spk2info(data, replace=args.replace)


def _hear(data: bytes, model: str | None) -> str:
    """Transcribe a clip in its detected language, which a wrong transcript may not share."""
    clip = read_clip(data, spare_seconds=_SILENT_SECONDS)
    return Recogniser(model).transcribe([clip.samples], clip.sample_rate, None)[0]


def _check_transcript(args: argparse.Namespace, data: bytes) -> None:
    """Warn if the clip does not say its transcript. The recogniser may be the one that is wrong."""
    try:
        with needs_server("[asr]"):
            from cosyvoice_vllm.proofreading.comparison import compare
            from cosyvoice_vllm.proofreading.sounds import language_of
        heard = _hear(data, args.asr_model)
    except CosyVoiceError as error:
        print(f"The transcript was not checked against the clip. {error}", file=sys.stderr)
        return
    transcript = args.transcript.rpartition(DELIMITER)[2]  # without CosyVoice3's instruction
    comparison = compare(transcript, heard, language_of(transcript))
    if comparison.differences:
        print(
            f"warning: {args.name}: the clip does not seem to say its transcript, which makes the "
            f"model skip words: {comparison.describe()}. The recogniser heard: {heard}\n"
            "If it is right, add the voice again with --replace.",
            file=sys.stderr,
        )


def _print(voices: Iterable[VoiceInfo]) -> None:
    for voice in voices:
        source = f"{voice.source}, default" if voice.is_default else voice.source
        transcript = " ".join(voice.transcript.split())
        print(voice.name, source, f"{voice.prompt_seconds:.1f} s", transcript, sep="\t")
        for warning in voice.warnings:
            print(f"warning: {voice.name}: {warning}", file=sys.stderr)


if __name__ == "__main__":
    main()
