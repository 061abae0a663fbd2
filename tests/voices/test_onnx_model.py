"""What ONNX Runtime is told for a GPU. Its session is a stand-in."""

from unittest.mock import Mock

import numpy as np
import onnxruntime

from cosyvoice_vllm.voices.onnx_model import OnnxModel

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
