import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from cosyvoice_vllm import ConfigurationError, ModelFolderError, Synthesizer
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.checkpoint.lm_weights import convert_for_vllm, read_lm_weights
from tests.paths import DEMO

PACKED = "model.layers.0.mlp.up_proj.weight_packed"
SETTINGS = {"quant_method": "compressed-tensors"}


@pytest.fixture
def folder(tmp_path):
    return open_folder(shutil.copytree(DEMO, tmp_path / "demo"))


def write_awq(folder, norm, value):
    target = folder.path / "llm-awq"
    target.mkdir(exist_ok=True)
    tensors = {"model.norm.weight": norm.bfloat16(), "lm_head.weight": torch.zeros(1)}
    save_file({**tensors, PACKED: torch.tensor([value])}, target / "model.safetensors")
    (target / "config.json").write_text(json.dumps({"quantization_config": SETTINGS}))


def test_quantised_layers_are_joined_with_the_models_own_tables(folder):
    own = read_lm_weights(folder)
    for value in (1, 2):
        write_awq(folder, own["model.norm.weight"], value)
        converted = convert_for_vllm(folder, is_awq=True)
        joined = load_file(converted / "model.safetensors")
        assert joined.pop(PACKED).tolist() == [value]
    assert joined.keys() == {name for name in own if ".layers." not in name}
    assert all(tensor.equal(own[name]) for name, tensor in joined.items())
    assert json.loads((converted / "config.json").read_text())["quantization_config"] == SETTINGS


def test_missing_or_foreign_quantised_weights_are_refused(folder):
    with pytest.raises(ModelFolderError, match="make_awq"):
        convert_for_vllm(folder, is_awq=True)
    write_awq(folder, read_lm_weights(folder)["model.norm.weight"] * 2, 1)
    with pytest.raises(ModelFolderError, match="not made from this"):
        convert_for_vllm(folder, is_awq=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quantization": "awq", "backend": "torch"}, "need vLLM"),
        ({"quantization": "fp8"}, "needs a GPU|need vLLM"),
        ({"quantization": "awq", "dtype": "float32"}, "no float32|need vLLM"),
        ({"quantization": "int3"}, "one of awq, fp8, int8"),
    ],
)
def test_quantisation_that_cannot_run_is_refused(settings, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Synthesizer(DEMO, device="cpu", **settings)
