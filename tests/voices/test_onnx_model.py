"""What ONNX Runtime is told for a GPU, and what happens if it fails there. CUDA is a stand-in."""

from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

from cosyvoice_vllm import EngineError
from cosyvoice_vllm.voices.onnx_model import OnnxModel
from tests.paths import DEMO

CUDA = "CUDAExecutionProvider"


def test_the_gpus_arena_is_bounded_and_emptied_after_each_clip(tmp_path, monkeypatch):
    with (path := tmp_path / "model.onnx").open("wb") as file:
        file.truncate(1 << 30)
    session = Mock(get_providers=lambda: [CUDA], get_inputs=list)
    session.run.return_value = [np.zeros(1)]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "InferenceSession", make := Mock(return_value=session))
    OnnxModel(path, use_cuda=True).run()
    provider, options = make.call_args.kwargs["providers"][0]
    assert (provider, options["gpu_mem_limit"]) == (CUDA, 2 << 30)
    run_options = session.run.call_args.args[-1]
    assert run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "gpu:0"


def open_with_broken_cuda(monkeypatch, step):
    """The demo's speaker model, whose CUDA session fails as on a card that it has no code for."""
    real = onnxruntime.InferenceSession
    error = RuntimeError("no kernel image is available")

    def make(path, options, providers):
        session = real(path, options, providers=providers[-1:])
        if len(providers) == 1:
            return session
        if step == "open":
            raise error
        broken = Mock(get_providers=lambda: [CUDA], get_inputs=session.get_inputs)
        broken.run.side_effect = error
        return broken

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "InferenceSession", make)
    return OnnxModel(DEMO / "campplus.onnx", use_cuda=True)


@pytest.mark.parametrize("step", ["open", "run"])
def test_a_model_that_cuda_fails_moves_to_the_cpu_with_one_warning(monkeypatch, caplog, step):
    features = np.random.default_rng(0).random((1, 200, 80), np.float32)
    expected = OnnxModel(DEMO / "campplus.onnx", use_cuda=False).run(features)
    model = open_with_broken_cuda(monkeypatch, step)
    for _ in range(2):
        np.testing.assert_array_equal(model.run(features), expected)
    assert not model.is_on_cuda
    assert caplog.text.count("new clips are slower: CUDA failed (no kernel image") == 1


def test_an_input_that_the_cpu_fails_too_leaves_the_model_on_cuda(monkeypatch):
    model = open_with_broken_cuda(monkeypatch, "run")
    with pytest.raises(EngineError, match="failed on the clip"):
        model.run(np.zeros(3, np.float32))
    assert model.is_on_cuda
