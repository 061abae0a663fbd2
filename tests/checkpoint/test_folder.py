import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyvoice_vllm import ModelFolderError, Synthesizer
from cosyvoice_vllm.checkpoint import lm_weights
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3, FAMILIES
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.checkpoint.weights import Weights, read_tensors
from cosyvoice_vllm.core.errors import ConfigurationError
from tests.paths import DEMO, external

YAML = (DEMO / "cosyvoice2.yaml").read_text()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DEMO, tmp_path / "model")


def rewrite(path, change):
    torch.save(change(torch.load(path)), path)


def cut(path):
    path.write_bytes(path.read_bytes()[:10_000])


def age(folder, settings):
    """Give the YAML file the name that it had until April 2025."""
    (folder / "cosyvoice2.yaml").unlink()
    (folder / "cosyvoice.yaml").write_text(settings)


DAMAGE = {
    "does not exist": shutil.rmtree,
    "lacks hift.pt": lambda f: (f / "hift.pt").unlink(),
    "flow.pt is truncated": lambda f: cut(f / "flow.pt"),
    "llm.pt is truncated": lambda f: (f / "llm.pt").write_bytes(b""),
    "campplus.onnx": lambda f: cut(f / "campplus.onnx"),
    "Git LFS pointer": lambda f: (f / "llm.pt").write_text(
        "version https://git-lfs.github.com/spec/v1"
    ),
    "CosyVoice 1": lambda f: age(f, YAML.replace("CausalMaskedDiff", "MaskedDiff")),
    "lacks cosyvoice2.yaml or cosyvoice3.yaml": lambda f: (f / "cosyvoice2.yaml").unlink(),
    "cosyvoice3.yaml, flow must be CosyVoice3's": lambda f: (f / "cosyvoice2.yaml").rename(
        f / "cosyvoice3.yaml"
    ),
    "cannot be read as YAML": lambda f: (f / "cosyvoice2.yaml").write_text("a: [1,\n b: }"),
    "does not set llm.mix_ratio": lambda f: (f / "cosyvoice2.yaml").write_text(
        YAML.replace("mix_", "")
    ),
    "not a Qwen2 configuration": lambda f: (f / "CosyVoice-BlankEN/config.json").write_text("{}"),
    "hift.pt is damaged": lambda f: (f / "hift.pt").write_text("<html>Not found</html>"),
    "lacks input_embedding": lambda f: shutil.copy(f / "hift.pt", f / "flow.pt"),
    "holds extra.weight": lambda f: rewrite(
        f / "hift.pt", lambda s: {**s, "extra.weight": torch.ones(1)}
    ),
    "has the shape": lambda f: rewrite(
        f / "llm.pt", lambda s: {**s, "llm_decoder.bias": torch.ones(9)}
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_folder_gets_one_line_that_names_the_cause(folder, cause):
    DAMAGE[cause](folder)
    with pytest.raises(ModelFolderError, match=cause) as caught:
        Synthesizer(folder, backend="torch", device="cpu")
    assert "\n" not in str(caught.value)


def test_a_folder_from_before_april_2025_speaks_with_the_blocks_of_its_time(folder, caplog):
    age(folder, re.sub(r".*(chunk|mix_ratio).*\n", "", YAML))
    opened = open_folder(folder)
    assert (opened.family.name, opened.config.flow.block_tokens) == ("CosyVoice2", 50)
    assert opened.config.lm == open_folder(DEMO).config.lm
    assert "before April 2025" in caplog.text
    with Synthesizer(folder, backend="torch", device="cpu") as synthesizer:
        assert synthesizer.synthesize("Good morning.", seed=0).seconds > 0.5


@pytest.mark.parametrize(("family", "kit"), [(COSYVOICE2, "reference"), (COSYVOICE3, "reference3")])
def test_the_pinned_revision_is_the_one_that_the_goldens_describe(family, kit):
    official = json.loads(external(f"{kit}/manifest/official_folder.json").read_text())
    assert (family.repository, family.revision) == (official["repository"], official["revision"])
    assert family.tokenizer_bytes == official["files"][family.clip_models[0]]["bytes"]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_an_official_id_is_pinned_and_brings_only_the_chosen_lm(family, monkeypatch):
    def download(repository, revision, allow_patterns):
        raise OSError(f"{revision} {[name for name in set(allow_patterns) if 'llm' in name]}")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    with pytest.raises(ModelFolderError, match=rf"{family.revision} \['llm.rl.pt'\]"):
        open_folder(family.repository, "llm.rl.pt")


def test_nothing_in_the_folder_is_executed(folder, tmp_path):
    marker = tmp_path / "ran"
    tags = f"a: !apply:os.mkdir [{marker}]\nb: !!python/object/apply:os.mkdir [{marker}]\n"
    (folder / "cosyvoice2.yaml").write_text(tags + YAML)
    torch.save({"weight": Payload(marker)}, folder / "flow.pt")
    assert open_folder(folder).config == open_folder(DEMO).config
    with pytest.raises(ModelFolderError, match="more than tensors"):
        Weights(folder / "flow.pt")
    assert not marker.exists()


def test_a_deepspeed_checkpoint_gives_the_tensors_under_module(folder):
    def as_trained(state):
        shapes = [{name: tensor.shape for name, tensor in state.items()}]
        trainer = {"param_shapes": shapes, "sparse_tensor_module_names": set(), "optimizer": None}
        return {"module": state, **trainer, "grad_norm": torch.tensor(0.5), "epoch": 3}

    rewrite(folder / "llm.pt", as_trained)
    ours, original = read_tensors(folder / "llm.pt"), read_tensors(DEMO / "llm.pt")
    assert ours.keys() == original.keys()
    assert all(torch.equal(ours[name], original[name]) for name in original)


def test_a_trainers_checkpoint_with_old_weight_norm_loads(folder):
    def as_trained(state):
        old = {
            "parametrizations.weight.original0": "weight_g",
            "parametrizations.weight.original1": "weight_v",
        }
        for new_name, old_name in old.items():
            state = {key.replace(new_name, old_name): value for key, value in state.items()}
        return {
            "epoch": 3,
            "step": 9,
            **{f"generator.{key}": value for key, value in state.items()},
        }

    rewrite(folder / "hift.pt", as_trained)
    ours, original = (Weights(path / "hift.pt") / "ups.0" for path in (folder, DEMO))
    assert torch.equal(ours.weight(), original.weight())


def test_the_official_configuration_is_read():
    config = COSYVOICE2.read_config(external("reference/model_files"))
    assert (config.lm.num_layers, config.lm.mix_ratio, config.flow.block_frames) == (
        24,
        (5, 15),
        50,
    )
    assert (config.lm.vocabulary.sos, config.lm.vocabulary.size) == (158501, 158504)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    line=st.sampled_from([line for line in YAML.splitlines() if ": " in line]),
    value=st.text(max_size=8)
    | st.sampled_from(
        ["!ref <chunk_size>", "!ref <x>", "[]", "{a: 1}", "-1", "1e999", "nan", "&a [*a]"]
    ),
)
def test_any_damaged_value_gives_our_error_or_a_configuration(tmp_path_factory, line, value):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    shutil.copytree(DEMO / "CosyVoice-BlankEN", folder / "CosyVoice-BlankEN", dirs_exist_ok=True)
    (folder / "cosyvoice2.yaml").write_text(YAML.replace(line, f"{line.split(': ')[0]}: {value}"))
    try:
        assert COSYVOICE2.read_config(folder).flow.block_tokens > 0
    except ModelFolderError as error:
        assert "cosyvoice2.yaml" in str(error)


def test_an_id_is_downloaded_and_a_refusal_is_one_line(monkeypatch):
    def download(repository, revision, allow_patterns):
        assert revision is None
        if repository != "owner/demo":
            raise OSError("403 Forbidden.\nRequest id 1")
        assert "llm.pt" in allow_patterns
        assert not any(name.endswith(".safetensors") for name in allow_patterns)
        return str(DEMO)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert open_folder("owner/demo").path == DEMO
    refusal = r"^owner/other is not .*\(403 Forbidden\)\. Set HF_ENDPOINT .*\.$"
    with pytest.raises(ModelFolderError, match=refusal):
        open_folder("owner/other")


def test_conversion_is_keyed_by_content_and_leaves_the_folder_alone(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("COSYVOICE_CACHE_DIR", str(tmp_path / "cache"))
    before = sorted(folder.rglob("*"))
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lm_weights.convert_for_vllm, map(open_folder, (folder, DEMO)))
    written_at = (first / "model.safetensors").stat().st_mtime_ns
    assert first == second == lm_weights.convert_for_vllm(open_folder(folder))
    assert (first / "model.safetensors").stat().st_mtime_ns == written_at
    assert json.loads((first / "config.json").read_text())["architectures"] == ["CosyVoice2Model"]
    rewrite(folder / "llm.pt", lambda s: {**s, "llm_decoder.bias": s["llm_decoder.bias"] + 1})
    assert lm_weights.convert_for_vllm(open_folder(folder)) != first
    assert sorted(folder.rglob("*")) == before


def test_an_interrupted_conversion_is_never_used(demo, tmp_path, monkeypatch):
    def fail(tensors, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setenv("COSYVOICE_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(lm_weights, "save_file", fail)
        with pytest.raises(ConfigurationError, match="No space left"):
            lm_weights.convert_for_vllm(demo)
    assert (lm_weights.convert_for_vllm(demo) / "model.safetensors").stat().st_size > 2**20
