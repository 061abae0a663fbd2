"""What a first start says of the machine, and `cosyvoice-serve --check`. The GPU is a stand-in."""

from types import SimpleNamespace

import huggingface_hub
import pytest
import torch

from cosyvoice_vllm import ConfigurationError, Synthesizer
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, COSYVOICE3
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import hardware
from cosyvoice_vllm.engine.hardware import GIB
from cosyvoice_vllm.engine.health import machine
from cosyvoice_vllm.engine.health.diagnosis import diagnose
from tests.commands import run
from tests.paths import DEMO, ROOT


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A GPU install on a sound machine with a T4, for the test to spoil."""
    card = SimpleNamespace(name="Tesla T4", total_memory=15 * GIB, major=7, minor=5)
    host = SimpleNamespace(card=card, driver=(13, 0), free=14.5 * GIB, downloads=[])
    host.compiler, host.header = tmp_path / "gcc", tmp_path / "Python.h"
    host.compiler.touch(0o755)
    host.header.touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    for owner, name, value in [
        (machine.sysconfig, "get_path", lambda *_: tmp_path),
        (machine, "_is_gpu_install", lambda: True),
        (machine, "_driver_cuda", lambda: host.driver),
        (torch.version, "cuda", "13.0"),
        (torch.cuda, "is_available", lambda: (host.driver or ()) >= (13, 0)),
        (torch.cuda, "get_device_properties", lambda _: card),
        (torch.cuda, "is_bf16_supported", lambda **_: False),
        (hardware, "_free_gpu_bytes", lambda _: host.free),
        (hardware, "_vllm_obstacle", lambda _: None),
        (huggingface_hub, "snapshot_download", lambda name, **_: host.downloads.append(name)),
    ]:
        monkeypatch.setattr(owner, name, value)
    yield host
    assert not host.downloads


def said(**settings):
    return {finding.subject: finding for finding in diagnose(Settings(**settings))}


@pytest.mark.parametrize(
    ("spoil", "cure"),
    [
        (lambda host: setattr(host, "driver", (12, 8)), "CUDA 12.8.*driver 580.*A CUDA 12 driver"),
        (lambda host: host.compiler.unlink(), "apt install gcc"),
        (lambda host: host.header.unlink(), r"apt install python3\.\d+-dev"),
        (lambda host: setattr(host.card, "major", 6), "too old"),
    ],
    ids=["driver", "compiler", "header", "card"],
)
def test_a_fault_is_named_before_the_download(host, spoil, cure):
    spoil(host)
    with pytest.raises(ConfigurationError, match=cure) as caught:
        Synthesizer()
    (fault,) = (finding for finding in said().values() if finding.is_fault)
    assert fault.text in str(caught.value)
    assert not machine.examine_machine("cpu")


def test_without_a_driver_the_cpu_is_taken_aloud_or_not_at_all(host, caplog):
    host.driver = None
    machine.check_machine("auto")
    assert "on the CPU" in caplog.text and "--gpus all" in caplog.text
    with pytest.raises(ConfigurationError, match="no NVIDIA driver"):
        machine.check_machine("cuda")


def test_the_streams_follow_the_free_memory(host):
    assert not any(finding.is_fault for finding in said().values())
    less, more, most = (
        int(said(memory_gib=budget)["Live streams"].text.removeprefix("the memory allows about "))
        for budget in (8, 12, None)
    )
    assert more - less in (16, 17, 18) and 0 < less < more < most  # two pages of 116 MB each
    host.free = 4 * GIB
    assert said()["Live streams"].is_fault and "very least" in said()["Live streams"].text
    assert "not known" in said(model_dir="someone/model")["Live streams"].text


@pytest.mark.parametrize("family", [COSYVOICE2, COSYVOICE3], ids=lambda family: family.name)
def test_the_manual_gives_the_least_memory(host, family):
    (row,) = (
        line
        for line in (ROOT / "docs/install.md").read_text().splitlines()
        if "Free memory" in line
    )
    least = float(row.partition(f" GiB for {family.name}")[0].split()[-1])
    for free, is_fault in (least, False), (least - 0.5, True):
        host.free = free * GIB
        finding = said(model_dir=family.repository)["Live streams"]
        assert finding.is_fault == is_fault, f"docs/install.md is out of date: {finding}"


@pytest.mark.parametrize("family", [COSYVOICE2, COSYVOICE3], ids=lambda family: family.name)
def test_the_manual_gives_the_least_memory_on_a_cpu(host, family):
    line = (ROOT / "docs/install.md").read_text().partition("On a CPU, the same estimate")[2]
    least = int(line.partition(f" for {family.name}")[0].split()[-1])
    for budget, is_fault in (least, False), (least - 1, True):
        findings = said(model_dir=family.repository, device="cpu", memory_gib=budget)
        assert findings["Live streams"].is_fault == is_fault


def test_a_voice_folder_that_would_stop_the_server_is_a_fault(host, tmp_path):
    assert said(voice_dir=tmp_path / "new")["Voices"].text.startswith("0 stored")
    assert said(voice_dir=host.header)["Voices"].is_fault


def test_the_command_prints_its_findings_and_exits():
    flags = ["--check", "--model-dir", DEMO, "--device", "cpu", "--backend", "torch"]
    sound, small = run("serve", *flags), run("serve", *flags, "--memory-gib", 0.1)
    assert (sound.returncode, small.returncode) == (0, 1)
    assert sound.stdout.splitlines()[-1].startswith("ok    Live streams: the memory allows about")
    assert small.stdout.splitlines()[-1].startswith("FAULT Live streams: A memory budget of 0.1")


def test_under_wsl_a_missing_driver_points_to_windows(host, monkeypatch):
    host.driver = None
    monkeypatch.setattr(machine.platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    assert 'see "Windows" in docs/install.md' in said(device="cuda")["GPU"].text
