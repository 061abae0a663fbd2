"""The README's commands, run as written but for the ports, which the shared server has chosen."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from tests.listening import error_rate, transcribe
from tests.paths import ROOT

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", README, re.MULTILINE | re.DOTALL)
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def block(word):
    (code,) = (code for _, code in BLOCKS if word in code)
    return code


def assert_says(path, text):
    assert error_rate(text, transcribe(*soundfile.read(path, dtype="float32"))) < 0.35


def test_every_block_is_covered_here():
    covered = ["make demo", "cosyvoice-serve", "cosyvoice-say", "import Client"]
    assert [code for _, code in BLOCKS] == [block(word) for word in covered]
    assert block("cosyvoice-serve").endswith("cosyvoice-serve --model-dir models/demo\n")


@pytest.mark.skipif(not (ROOT / ".venv").exists(), reason="make would install everything")
def test_make_demo():
    """It starts cosyvoice-serve as the README's next block does."""
    output = ROOT / "demo.wav"
    was_there = output.exists()
    result = subprocess.run(["make", "demo"], cwd=ROOT, check=True, capture_output=True, text=True)
    assert "speech to demo.wav" in result.stdout
    assert not re.search("(?i)warning|force killing", result.stdout + result.stderr)
    assert_says(
        output, "Hello and welcome to the streaming speech server this voice is a small demo model"
    )
    if not was_there:
        output.unlink()


def test_the_shell_commands(server, tmp_path):
    script = block("cosyvoice-say").replace("127.0.0.1:8000", server.http_address)
    script = script.replace("cosyvoice-say", f"cosyvoice-say --server {server.address}")
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=ENVIRONMENT, check=True)
    for name in ("hello.wav", "hello.mp3"):
        assert 0.5 < len(soundfile.read(tmp_path / name)[0]) / 24000 < 4


def test_the_python_example(server, tmp_path):
    script = block("import Client").replace("127.0.0.1:50000", server.address)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert 1 < soundfile.info(tmp_path / "price.wav").duration < 6


def test_the_chinese_readme_has_the_same_sections_pages_and_figures():
    def outline(text):
        pages = set(re.findall(r"\]\((docs/\w+\.md)", text))
        rows = re.findall(r"^\|.*", text, re.MULTILINE)
        figures = sorted(re.findall(r"\d+\.\d+", "".join(rows)))
        return text.count("\n## "), text.count("```"), len(rows), pages, figures

    assert outline((ROOT / "README.zh.md").read_text()) == outline(README)


def test_every_link_in_the_manual_leads_somewhere():
    for page in (*ROOT.glob("README*.md"), *ROOT.glob("C*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
