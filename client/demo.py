"""Start cosyvoice-serve on the demo model, and speak one text through it into demo.wav."""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from cosyvoice_vllm.client import Client

MODEL = Path(__file__).resolve().parent.parent / "models" / "demo"
SERVE = Path(sys.executable).with_name("cosyvoice-serve")
TEXT = "Hello, and welcome to the streaming speech server. This voice is a small demo model."


def wait_for_address(log: Iterable[str]) -> str:
    """Show the server's progress. What its libraries print matters only if it does not start."""
    lines = []
    for line in log:
        lines.append(line)
        if ready := re.match(r"Serving on (\S+)", line):
            return ready[1]
        if re.match(r"[\d:]{8} INFO ", line):
            print(line, end="", flush=True)
    sys.exit("".join(["The server did not start. Its whole log:\n", *lines]))


def main() -> None:
    print("Starting cosyvoice-serve on vLLM. This takes about a minute.", flush=True)
    command = [str(SERVE), "--model-dir", str(MODEL), "--backend", "vllm", "--port", "0"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **output) as server:
        try:
            with Client(wait_for_address(server.stdout)) as client:
                print(f"Speaking: {TEXT}", flush=True)
                speech = client.stream(TEXT, seed=0).collect()
        finally:
            server.terminate()
            server.communicate()
    speech.save("demo.wav")
    print(f"Wrote {speech.seconds:.1f} s of speech to demo.wav")


if __name__ == "__main__":
    main()
