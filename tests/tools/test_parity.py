"""The gates, at full size on the seeded weights."""

import hashlib
import re

import numpy as np
import pytest
import torch

from cosyvoice_vllm.tools.seeded import weights
from cosyvoice_vllm.tools.seeded.folder import seeded_folder
from tests.commands import run
from tests.paths import DEMO, GOLDEN, GOLDEN3, external

DIGESTS = {
    "llm": "2b03f08db36e85caa79adf290d2fe3d1a5bb2f6b40b890e06752d5cbcefe8d2c",
    "flow": "7e77abb2d21ac17d0f36b085e32801dd04fe7eaec9f18b6d4e6f59ad12ce1004",
    "hift": "f43354b311761b6727eb01dcc24e03191c44b726f19acd543c125b5104aee123",
}
NUM_GATES, NUM_COSYVOICE3_GATES = 93, 57


def passed(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return re.findall(r"^ok +(.*?) +(?:max|rms) error", result.stdout, re.MULTILINE)


def subset(folder, name, pattern, change=lambda key, array: array, source=GOLDEN):
    with np.load(source / name) as golden:
        kept = {key: change(key, golden[key]) for key in golden if re.fullmatch(pattern, key)}
    np.savez(folder / name, **kept)
    return folder


@pytest.mark.parametrize("part", DIGESTS)
def test_the_seeded_weights_are_those_of_the_goldens(part):
    tensors, digest = torch.load(seeded_folder() / f"{part}.pt", mmap=True), hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().data)
    assert digest.hexdigest() == DIGESTS[part]


@pytest.mark.parametrize("where", ["this machine", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_every_float32_gate_with_the_lm_on_vllm(where):
    if where != "GPU" and torch.cuda.is_available():
        pytest.skip("it runs on the GPU instead")
    result = run("parity", "--seeded", "--golden", GOLDEN, "--backend", "vllm", "--memory-gib", 12)
    assert len(passed(result)) == NUM_GATES


@pytest.mark.gpu
def test_every_half_precision_gate():
    result = run("parity", "--seeded", "--golden", GOLDEN, "--backend", "vllm", "--dtype", "auto")
    assert "flow.npz unaligned.stream_final.mel" in passed(result)


@pytest.mark.parametrize("backend", ["torch", pytest.param("vllm", marks=pytest.mark.gpu)])
def test_every_float32_gate_of_cosyvoice3(backend):
    """On a CPU, tests/cosyvoice3 holds vLLM to the same gate with a tiny model."""
    flags = ["--golden", GOLDEN3, "--backend", backend, "--memory-gib", 12]
    assert len(passed(run("parity", "--seeded", "cosyvoice3", *flags))) == NUM_COSYVOICE3_GATES


def test_a_few_arrays_tell_which_weights_are_of_another_seed(tmp_path):
    (model := tmp_path / "model").mkdir()
    for path in seeded_folder("cosyvoice3").iterdir():
        (model / path.name).symlink_to(path)
    shapes = {name: tensor.shape for name, tensor in torch.load(model / "hift.pt").items()}
    (model / "hift.pt").unlink()
    torch.save(weights.state_dict(shapes, seed=1, is_third=True), model / "hift.pt")
    subset(tmp_path, "hift.npz", "mel|f0", source=GOLDEN3)
    subset(tmp_path, "flow.npz", r"aligned\.(prompt.*|embedding|token|chunk0.mel)", source=GOLDEN3)
    result = run("parity", "--model-dir", model, "--golden", tmp_path, "--memory-gib", 12)
    assert result.returncode == 1
    assert re.findall(r"^(ok|MISS) +\S+ (\S+)", result.stdout, re.MULTILINE) == [
        ("ok", "aligned.chunk0.mel"),
        ("MISS", "f0"),
    ]


def test_a_part_of_a_file_is_compared_on_the_torch_backend(tmp_path):
    def three_steps(key, array):
        return array[:3] if key.endswith(("logits", "greedy")) else array

    golden = subset(
        tmp_path, "lm.npz", r"zero_shot\.(input.*|logits|greedy|prefill.*)", three_steps
    )
    result = run("parity", "--seeded", "--golden", golden, "--backend", "torch")
    assert passed(result) == [
        f"lm.npz zero_shot.{f}" for f in ("logits", "greedy", "prefill_top_logit")
    ]


def test_the_front_end_gates():
    golden = external("reference/golden/frontend.npz")
    assert len(passed(run("parity", "--model-dir", DEMO, "--golden", golden))) == 6


@pytest.mark.parametrize("error", [1e-5, np.nan])
def test_a_miss_exits_with_1(tmp_path, error):
    golden = subset(tmp_path, "ras.npz", r"ties\..*", lambda k, a: a + error if "probs" in k else a)
    result = run("parity", "--model-dir", DEMO, "--golden", golden)
    assert result.returncode == 1
    assert re.search(r"^MISS +ras.npz ties.probs .* gate 1e-06$", result.stdout, re.MULTILINE)


def test_nothing_to_compare_exits_with_2(tmp_path):
    golden = subset(tmp_path, "flow.npz", r"aligned\.offline\.mel")
    result = run("parity", "--model-dir", DEMO, "--golden", golden)
    assert result.returncode == 2
    assert "not used: aligned.offline.mel" in result.stdout


def test_a_cpus_default_lm_passes_the_float16_gates():
    golden = GOLDEN3 / "lm.npz"
    flags = ["--golden", golden, "--backend", "torch", "--device", "cpu", "--dtype", "auto"]
    result = run("parity", "--seeded", "cosyvoice3", *flags)
    assert any(name.endswith("logits") for name in passed(result))
    assert set(re.findall(r"rms error \S+ +gate (\S+)", result.stdout)) == {"0.022"}
