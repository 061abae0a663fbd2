"""CosyVoice3's flow and vocoder, tiny. Batches, pages, windows and kernels change nothing."""

import numpy as np
import pytest
import torch

from cosyvoice_vllm.acoustic import model as model_module
from cosyvoice_vllm.acoustic.blocks import Blocks, Run
from cosyvoice_vllm.acoustic.kernels import TritonOps, TuringOps
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.engine.loading import load_voices
from tests.acoustic.test_model import decode, start
from tests.tiny import tiny_cosyvoice3

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder():
    return open_folder(tiny_cosyvoice3())


@pytest.fixture(scope="module")
def plain(folder):
    return start(folder)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def padded(folder, request):
    return start(folder, request.param, pad=True)


@pytest.fixture(scope="module")
def voice(folder):
    return load_voices(folder, None).get(None)


def test_cached_blocks_in_a_mixed_batch_equal_one_run(plain, padded, voice):
    tokens = voice.tokens[:47].tolist()
    offline = Run(voice, tokens[::-1], 6, streaming=False)
    padded.render([Run(voice, [], 3, [], [5, 1, 6])])
    first, _ = padded.render([Run(voice, tokens[:20], 4, [5, 1, 6], [0]), offline]).mels
    middle, rest = padded.render([offline, Run(voice, tokens, 6, [5, 1, 6, 0])]).mels
    whole = plain.render([Run(voice, tokens, 6)]).mels[0]
    np.testing.assert_allclose(np.concatenate([first, rest]), whole[150:], atol=1e-4)
    np.testing.assert_allclose(middle, plain.render([offline]).mels[0], atol=1e-4)


@pytest.mark.parametrize("cuts", [[26, 76, 126], [1, 5, 6, 7, 43, 44, 45, 173], [100, 100]])
def test_chunks_join_into_the_one_shot_waveform_from_the_first_on(plain, padded, voice, cuts):
    (whole,) = decode(plain, [voice.mel])
    chunks = decode(padded, np.split(voice.mel, cuts), is_eager=True)
    assert np.std(whole) > 0.01
    np.testing.assert_allclose(np.concatenate(chunks), whole, atol=1e-5)


def test_the_context_is_the_measured_receptive_field(plain):
    geometry = plain.spec.geometry
    assert (geometry.ahead, geometry.behind - geometry.pitch_reach) == (5, 29)


def test_a_stream_of_nan_does_not_reach_its_neighbours(padded, voice):
    mel = voice.mel[:40]
    streams = [padded.new_stream() for _ in range(3)]
    for stream, own in zip(streams, [mel, mel * np.nan, mel], strict=True):
        stream.push(own, is_last=True)
    before, _, after = (samples for _, samples in padded.vocode(streams))
    for samples in (before, after):
        np.testing.assert_allclose(samples, decode(padded, [mel])[0], atol=1e-5)


def velocity(model, ops, voice):
    """Of one step on two blocks, of which the second is incomplete."""
    table = model.pack_runs(2, [Run(voice, [], 2)])[0]
    x = torch.randn(200, 320, generator=torch.Generator().manual_seed(0))
    return model.flow._estimator(ops, model.placement.put(x), 3, Blocks(torch.tensor(table), 25))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the padded model runs the kernels")
@pytest.mark.parametrize("kind", [TritonOps, TuringOps])
def test_a_step_on_the_kernels_equals_the_plain_one(plain, voice, kind):
    expected = velocity(plain, Ops(), voice)
    torch.testing.assert_close(velocity(plain, kind(CPU), voice), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", [Ops, TritonOps])
def test_float16_bears_activations_beyond_its_range(folder, voice, kind, monkeypatch):
    """The gates are raised until the running sum is far past float16's 65,504."""
    if kind is TritonOps and torch.cuda.is_available():
        pytest.skip("the interpreter is off")

    class Loud(model_module.Weights):
        def bias(self):
            values = super().bias().clone()
            if self._prefix.endswith("attn_norm.linear."):
                values.view(6, -1)[[2, 5]] = 1e5
            return values

    monkeypatch.setattr(model_module, "Weights", Loud)
    exact, half = (AcousticModel(folder, CPU, t, 4) for t in (torch.float32, torch.float16))
    for model in (exact, half):
        model.start(1)
    error = velocity(half, Ops() if kind is Ops else kind(CPU), voice) - velocity(
        exact, Ops(), voice
    )
    assert error.square().mean().sqrt() < 0.01


def test_the_vocoder_may_have_a_precision_of_its_own(folder, plain, voice):
    def error(*dtypes):
        model = AcousticModel(folder, CPU, torch.bfloat16, 4, *dtypes)
        model.start(1)
        return np.abs(decode(model, [voice.mel[:20]])[0] - decode(plain, [voice.mel[:20]])[0]).max()

    assert error(torch.float32) == 0 < error()
