"""Every kernel fits every kind of GPU, at full size. Nothing is run, so no GPU is needed."""

import json
import os
import subprocess
import sys

from tests.acoustic.cards import SHARED_BYTES
from tests.paths import ROOT

LM_KERNELS = {"queries", "attend", "gate", "add_product", "draw"}
TABLE_KERNELS = {"attention", "causal_taps", "grouped_mish", "norm", "snake"}
# The sampler spills nearly this much, being in float64. Too large a tile spills kilobytes.
MOST_SPILLED_BYTES = 400


def test_every_kernel_fits_its_cards_shared_memory_and_registers():
    command = [sys.executable, "-m", "tests.acoustic.cards", *map(str, SHARED_BYTES)]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    launches = [json.loads(line) for line in result.stdout.splitlines()]
    assert [one for one in launches if one["bytes"] > SHARED_BYTES[one["card"]]] == []
    assert [one for one in launches if one["spilled"] > MOST_SPILLED_BYTES] == []
    for card in SHARED_BYTES:
        own = [one for one in launches if one["card"] == card]
        products = set() if card == 75 else {"conv", "norm_linear"}
        names = {one["kernel"].removesuffix("_kernel") for one in own}
        assert names == LM_KERNELS | TABLE_KERNELS | products
        assert max(one["bytes"] for one in own) > 2**14
