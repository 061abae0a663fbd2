"""The server's flags, from the command line and the environment. Nothing here listens."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.cli import access_flags, environment, serve
from tests.commands import run
from tests.paths import ROOT


def parse(*arguments, **variables):
    named = {f"COSYVOICE_{name}": value for name, value in variables.items()}
    return environment.parse(serve._parser(), arguments, named)


def test_variables_stand_for_flags():
    args = parse(
        PORT="1", HTTP_PORT="off", VOICE_DIR="my voices", API_KEY="a -b\n", ENGINE_ARG="x=[1,2] y=z"
    )
    assert (args.port, args.http_port, args.voice_dir) == (1, None, Path("my voices"))
    assert (args.api_key, args.engine_arg) == (["a", "-b"], [("x", [1, 2]), ("y", "z")])


def test_the_command_line_wins():
    args = parse("--port=2", "--api-key", "c", PORT="unusable", API_KEY="a b")
    assert (args.port, args.api_key) == (2, ["c"])


def test_every_flag_has_a_variable_and_an_empty_one_is_an_error(capsys):
    for flag in set(re.findall(r"--([a-z-]+)", serve._parser().format_usage())) - {"version"}:
        name = flag.upper().replace("-", "_")
        with pytest.raises(SystemExit):
            parse(**{name: ""})
        assert f"COSYVOICE_{name}: it is empty" in capsys.readouterr().err


def test_the_command_names_a_bad_variable(monkeypatch):
    monkeypatch.setenv("COSYVOICE_BACKEND", "onnx")
    assert "COSYVOICE_BACKEND: invalid choice" in run("serve", "--port", "unusable").stderr


@pytest.mark.parametrize(
    ("flags", "is_refused"),
    [
        ("", False),
        ("--host ::1", False),
        ("--host localhost", False),
        ("--host 0.0.0.0", True),
        ("--host [::] --admin-key a", True),
        ("--host 0.0.0.0 --api-key a", False),
        ("--host 0.0.0.0 --allow-anonymous", False),
    ],
)
def test_an_open_address_without_a_key_is_refused(flags, is_refused):
    refusal = pytest.raises(ConfigurationError, match="--allow-anonymous")
    with refusal if is_refused else nullcontext():
        access_flags.server_access(parse(*flags.split()))


@pytest.mark.parametrize(
    "flag", ["--api-key=", "--api-key=secret,b", "--admin-key=secret é", "--tls-cert=cert.pem"]
)
def test_unusable_access_flags_are_refused_without_quoting_a_key(flag):
    with pytest.raises(ConfigurationError) as caught:
        access_flags.server_access(parse(flag))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml", "kubernetes.yaml"])
def test_the_deployment_files_set_only_flags_that_exist(name):
    usage = serve._parser().format_usage()
    variables = re.findall(r"COSYVOICE_(\w+)", (ROOT / "server" / name).read_text())
    assert variables
    for variable in variables:
        assert re.search(rf"\[--{variable.lower().replace('_', '-')}[] ]", usage)


def test_an_upgrade_on_kubernetes_keeps_a_pod_and_gives_it_time_to_drain():
    deployment, claim, _ = yaml.safe_load_all((ROOT / "server" / "kubernetes.yaml").read_text())
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 1, "maxUnavailable": 0}
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    args = environment.parse(serve._parser(), [], variables)
    delay = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert args.hand_over
    assert pod["terminationGracePeriodSeconds"] > delay + args.drain_timeout + serve._GRACE_SECONDS


def test_the_manifests_probes_pass_without_a_key(locked):
    deployment = next(yaml.safe_load_all((ROOT / "server" / "kubernetes.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert locked.http.get(container[probe]["httpGet"]["path"]).status_code == 200, probe
