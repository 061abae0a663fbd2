"""The sizes that `cosyvoice-serve --check` knows. It lies here to share the seeded model."""

import json

import pytest

from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.hardware import choose_hardware
from cosyvoice_vllm.engine.health.diagnosis import measure_footprint, official_footprint
from cosyvoice_vllm.tools.seeded.folder import seeded_folder
from tests.paths import external


def test_the_recorded_footprint_is_that_of_a_full_size_model():
    measured = measure_footprint(
        open_folder(seeded_folder()), choose_hardware(Settings(device="cpu"))
    )
    recorded = official_footprint(COSYVOICE2.repository)
    assert (measured.lm, measured.page_bytes) == (recorded.lm, recorded.page_bytes)


@pytest.mark.parametrize(("family", "kit"), [(COSYVOICE2, "reference"), (COSYVOICE3, "reference3")])
def test_the_recorded_sizes_are_those_of_the_official_files(family, kit):
    files = json.loads(external(f"{kit}/manifest/official_folder.json").read_text())["files"]
    recorded = official_footprint(family.repository)
    assert recorded.weight_bytes == files["flow.pt"]["bytes"] + files["hift.pt"]["bytes"]
    assert recorded.clip_bytes == sum(files[name]["bytes"] for name in family.clip_models)
