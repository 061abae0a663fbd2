"""Narrate a book, or dub a subtitle file. Run it again to resume, or after an edit."""

import sys

from cosyvoice_vllm.cli import batch_run
from cosyvoice_vllm.cli.narrate_flags import SUBTITLE_FORMATS, parse_arguments
from cosyvoice_vllm.core.extras import needs_server


def main() -> None:
    args = parse_arguments(__doc__)
    with batch_run.command("cosyvoice-narrate"):
        with needs_server("[text]"):
            from cosyvoice_vllm.cli.narrate_book import narrate
            from cosyvoice_vllm.cli.narrate_dub import dub
        is_complete = (dub if args.input_format in SUBTITLE_FORMATS else narrate)(args)
    sys.exit(0 if is_complete else 1)


if __name__ == "__main__":
    main()
