"""The flow's and the vocoder's graphs, streams and launches give what the CPU gives."""

import threading
from functools import partial

import numpy as np
import pytest
import torch

from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.flow import Lookahead
from cosyvoice_vllm.acoustic.kernels import TuringOps
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.acoustic.remote import RemoteModel
from cosyvoice_vllm.acoustic.runners import GraphRunner
from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.acoustic.timeline import Timeline
from cosyvoice_vllm.engine.loading import load_voices
from tests.gpu.planting import plant
from tests.gpu.pretend import GPU, Fault, pretend_gpu

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def voices(demo):
    library = load_voices(demo, None)
    return library.get("slt"), library.get("awb")


def in_this_process(folder, device):
    return AcousticModel(folder, device, torch.float32, 6)


def in_one_context(folder, device):
    def start_thread(function, argument):
        threading.Thread(target=function, args=(argument,), daemon=True).start()

    return RemoteModel(start_thread, partial(AcousticModel, folder, device, torch.float32, 6))


def queued(folder, device):
    """What `in_one_context` runs, but on this thread, so that a fault reaches the test."""
    model = in_this_process(folder, device)
    model.run = model.run_queued
    return model


def outputs(model, voices):
    """The mels and samples of a prompt, and then of a mixed batch that reads its pages."""
    slt, awb = voices
    model.start(8)
    streams = [model.new_stream(), model.new_stream()]
    (prompt,) = model.render([Run(slt, [], 3, [], [5, 1, 6])]).mels
    cached = Run(slt, awb.tokens[:47].tolist(), 6, [5, 1, 6], [0], sink=Sink(streams[0], 50, True))
    first, second = model.render([cached, Run(awb, [], 2, sink=Sink(streams[1], 0, True))]).mels
    streams[0].push(first[50:], is_last=True)
    streams[1].push(second, is_last=True)
    samples = [own for _, own in model.vocode(streams)]
    model.close()
    return np.concatenate([own.flatten() for own in (prompt, first, second, *samples)])


def is_as_on_the_cpu(load, folder, voices, card):
    expected = outputs(in_this_process(folder, CPU), voices)
    with pretend_gpu(card) as counts:
        result = outputs(load(folder, GPU), voices)
    assert counts["replays"] and counts["launches"]
    return np.allclose(result, expected, rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    ("family", "card", "load"),
    [
        ("cosyvoice2", 90, in_one_context),
        ("cosyvoice2", 75, in_this_process),
        ("cosyvoice3", 86, in_this_process),
        ("cosyvoice3", 75, in_one_context),
    ],
)
def test_a_gpu_makes_the_cpus_audio(folders, voices, family, card, load):
    assert is_as_on_the_cpu(load, folders[family], voices, card)


@pytest.mark.parametrize(
    ("owner", "name", "right", "wrong", "cause"),
    [
        (Timeline, "__init__", ", device=table.device", "", "on the CPU and on the GPU"),
        (
            TuringOps,
            "_masked",
            "mask[:, None], 0)",
            "mask[:, None], int(mask[0]))",
            "waits during a capture",
        ),
        (Lookahead, "__call__", "_SLOPE)", "_SLOPE).T.contiguous().T", "not contiguous"),
        (GraphRunner, "queue", "self._stream.synchronize()", "pass", "event that is not done"),
    ],
    ids=["host tensor", "wait in a capture", "strided input", "no wait"],
)
def test_what_a_gpu_would_refuse_is_caught(
    folders, voices, monkeypatch, owner, name, right, wrong, cause
):
    plant(monkeypatch, owner, name, right, wrong)
    with pretend_gpu(75), pytest.raises(Fault, match=cause):
        outputs(queued(folders["cosyvoice3"], GPU), voices)


def test_an_input_that_never_reaches_its_graph_is_caught(folders, voices, monkeypatch):
    plant(monkeypatch, GraphRunner, "__call__", "buffer.copy_(", "buffer.clone().copy_(")
    assert not is_as_on_the_cpu(in_this_process, folders["cosyvoice3"], voices, 90)
