"""A whole engine's first start on a GPU: sound models pass, and planted faults are caught."""

import shutil
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import torch

from cosyvoice_vllm import EngineError
from cosyvoice_vllm.acoustic import kernels
from cosyvoice_vllm.acoustic import model as acoustic_model
from cosyvoice_vllm.acoustic.blocks import NO_PAGE, NUM_VISIBLE, WRITE_PAGE
from cosyvoice_vllm.cli import serve
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import loading, supervisor
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.verification import verifier
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from tests.gpu.pretend import pretend_gpu
from tests.paths import DEMO

FAINT = 1e-5


@pytest.fixture(autouse=True)
def short_start(few_and_small_graphs, tmp_path, monkeypatch):
    """An empty cache, batches no larger than the test input, and no test sentence."""

    async def skip(*arguments):
        pass

    monkeypatch.setattr(supervisor, "check_speech", skip)
    monkeypatch.setattr(verifier, "cache_dir", lambda: tmp_path / "cache")
    monkeypatch.setattr(acoustic_model, "_BLOCK_COUNTS", ())
    monkeypatch.setattr(acoustic_model, "_FRAME_COUNTS", (100,))
    monkeypatch.setattr(loading, "_max_blocks", lambda folder: 4)


def start(model, report=None, **settings):
    settings = Settings(
        model_dir=model, memory_gib=3, flow_steps=1, **{"backend": "torch", **settings}
    )
    with closing(Engine(settings, report=report)) as engine:
        return engine.info()


def start_on_gpu(model, card=90, **settings):
    with pretend_gpu(card):
        return start(model, **settings)


@contextmanager
def edited(model, name, target):
    """The state dict of one file of a copy of the model, which is saved at the end."""
    shutil.copytree(model, target, dirs_exist_ok=True)
    state = {key: tensor.float() for key, tensor in torch.load(target / name).items()}
    yield state
    torch.save(state, target / name)


def rescale(state, first, second, factor):
    """Scale one linear layer up and the next down, which changes nothing in float32."""
    state[f"{first}.weight"] *= factor
    if f"{first}.bias" in state:
        state[f"{first}.bias"] *= factor
    state[f"{second}.weight"] /= factor


def test_a_sound_model_serves_in_half_precision(folders):
    lines = []
    info = start_on_gpu(folders["cosyvoice3"].path, report=lines.append)
    assert (info.device, info.fallbacks, info.has_plain_ops) == ("Pretend sm_90", (), False)
    assert (info.lm_dtype, info.acoustic_dtype) == ("bfloat16", "float16")
    assert "Device: Pretend sm_90, 24.0 GiB, compute capability 9.0" in lines
    assert sum(line.startswith("ok") for line in lines) == 6


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["cosyvoice2", "cosyvoice3"])
def test_sound_models_pass_in_each_half_precision(folders, family, dtype):
    info = start(folders[family].path, device="cpu", dtype=dtype)
    assert (info.vocoder_dtype, info.fallbacks) == (dtype, ())


def test_weights_beyond_float16_fall_back_and_a_later_start_goes_straight_there(
    folders, tmp_path, monkeypatch, caplog
):
    model = tmp_path / "model"
    with edited(folders["cosyvoice3"].path, "llm.pt", model) as state:
        layer = "llm.model.model.layers.0.mlp"
        rescale(state, f"{layer}.up_proj", f"{layer}.down_proj", 1e7)  # overflows
    with edited(model, "flow.pt", tmp_path / "both") as state:
        layer = "decoder.estimator.transformer_blocks.0.attn"
        rescale(state, f"{layer}.to_v", f"{layer}.to_out.0", 1e-7)  # loses its signal
    model = tmp_path / "both"
    first = start_on_gpu(model, card=75, vocoder_dtype="float32")
    assert (first.lm_dtype, first.acoustic_dtype) == ("float32", "float32")
    lm, flow = first.fallbacks
    assert lm.startswith("LM logits (float16): error inf, bound 0.02. The LM runs in float32")
    assert flow.startswith("Mel, whole (float16): error")

    caplog.clear()
    monkeypatch.delattr(verifier, "Reference")
    assert start_on_gpu(model, card=75, vocoder_dtype="float32") == first
    assert lm in caplog.text
    (model / "hift.pt").write_bytes((model / "hift.pt").read_bytes())
    with pytest.raises(NameError, match="Reference"):
        start_on_gpu(model, card=75, vocoder_dtype="float32")


@pytest.fixture
def weak_vocoder(tmp_path):
    """Its first two layers pass on a signal so faint that float16 keeps only some of its bits."""
    with edited(DEMO, "hift.pt", tmp_path / "model") as state:
        for name in state:
            if name in ("conv_pre.bias", "conv_pre.parametrizations.weight.original0"):
                state[name] *= FAINT
            if name == "ups.0.parametrizations.weight.original0":
                state[name] /= FAINT
    return tmp_path / "model"


def test_a_vocoder_that_is_slightly_wrong_falls_back_alone_unless_it_was_chosen(weak_vocoder):
    info = start(weak_vocoder, device="cpu", dtype="float16")
    assert (info.acoustic_dtype, info.vocoder_dtype) == ("float16", "float32")
    cause = r"Waveform \(float16\): error 0\.0\d+, bound 0\.015\. .* vocoder_dtype=float16"
    with pytest.raises(EngineError, match=cause):
        start(weak_vocoder, device="cpu", vocoder_dtype="float16")


def test_the_verify_command_ignores_the_cache_and_fails_on_any_miss(
    weak_vocoder, monkeypatch, capsys
):
    def verify(*flags):
        usual = ["--verify", "--backend=torch", "--flow-steps=1", f"--model-dir={weak_vocoder}"]
        serve._verify(serve._parser().parse_args([*usual, *flags]))

    monkeypatch.setattr(serve.signal, "signal", lambda *arguments: None)
    for _ in range(2):
        verify()
        assert "ok    Waveform (float32): error" in capsys.readouterr().out
    with pytest.raises(EngineError, match="would start, with those fallbacks"):
        verify("--dtype=float16")
    printed = capsys.readouterr().out
    assert f"torch {torch.__version__.partition('+')[0]}" in printed
    assert "FAULT Waveform (float16): error" in printed


def see_a_token_less(table):
    table[:, NUM_VISIBLE] = (table[:, NUM_VISIBLE] - 1).clamp(min=1)


def write_no_page(table):
    table[:, WRITE_PAGE].fill_(NO_PAGE)


@pytest.mark.parametrize(
    ("spoil", "stage"),
    [(see_a_token_less, "Mel, whole"), (write_no_page, "Mel, through the cache")],
)
def test_a_wrong_mask_or_a_stale_page_ends_on_the_plain_operations(
    folders, monkeypatch, spoil, stage
):
    def attention(self, qkv, pages, blocks, relative=None):
        table = blocks.table.clone()
        spoil(table)
        pages.nan_to_num_(0)  # an old block's values, which no check for NaN would find
        return sound(self, qkv, pages, replace(blocks, table=table), relative)

    with pretend_gpu(), monkeypatch.context() as patch:
        sound = kernels.TritonOps.attention
        patch.setattr(kernels.TritonOps, "attention", attention)
        info = start(folders["cosyvoice3"].path, vocoder_dtype="float32")
    assert info.has_plain_ops
    assert [text.split(": error")[0] for text in info.fallbacks] == [
        f"{stage} (float16)",
        f"{stage} (float32)",
    ]


def test_a_worker_that_draws_wrongly_gives_way_to_the_torch_backend(monkeypatch):
    class Misdrawing(TorchBackend):
        async def trace(self, request, with_rows=False):
            return await super().trace(replace(request, seed=1), with_rows)

    def load_backend(folder, hardware, settings):
        kind = Misdrawing if hardware.backend == "vllm" else TorchBackend
        return kind(folder, hardware.device, hardware.lm_dtype)

    pytest.importorskip("vllm")
    monkeypatch.setattr(loading, "load_backend", load_backend)
    settings = {"device": "cpu", "dtype": "float32", "tokens_only": True}
    info = start(DEMO, backend="auto", **settings)
    assert (info.backend, info.fallbacks[0][:11]) == ("torch", "LM sampling")
    with pytest.raises(EngineError, match=r"LM sampling .* backend=vllm"):
        start(DEMO, backend="vllm", **settings)


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(tmp_path, caplog):
    settings = {"device": "cpu", "tokens_only": True}
    start(DEMO, **settings)
    (result,) = (tmp_path / "cache/verified").iterdir()
    whole = result.read_bytes()
    result.write_bytes(whole[:20])
    start(DEMO, **settings)
    assert result.read_bytes() == whole
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    start(DEMO, **settings)
    assert "Every start will verify again" in caplog.text
