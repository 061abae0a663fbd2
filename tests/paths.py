"""Where the tests' data lives."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DEMO = ROOT / "models" / "demo"
GOLDEN = ROOT / "tests" / "golden"
GOLDEN3 = ROOT / "tests" / "golden3"
EXTERNAL = Path(os.environ.get("COSYVOICE_TEST_DATA", ROOT.parent / "shared"))


def external(relative):
    """A file that is not distributed with the project. The test skips where it is absent."""
    path = EXTERNAL / relative
    if not path.exists():
        pytest.skip(f"{relative} is third-party data; set COSYVOICE_TEST_DATA to its folder")
    return path
