"""Runs on_ray.py where Ray can reach nothing and be reached by nothing.

Ray asks cloud metadata addresses about the machine, and Ray Serve listens on every interface. So
its tests get a network namespace with no way out, and settings that stop those questions.
"""

import os
import subprocess
import sys

import pytest

from tests.paths import ROOT

pytest.importorskip("ray")

# With its own process ids as well, nothing that Ray starts can outlive the run.
_NAMESPACE = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc"
_ISOLATED = [*_NAMESPACE.split(), "sh", "-ec", 'ip link set lo up; "$@"', "sh"]


def test_on_a_real_cluster(tmp_path):
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        "PYTHONPATH": str(ROOT),
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "OMP_NUM_THREADS": "1",
    }
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    try:
        subprocess.run([*_ISOLATED, "true"], env=environment, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"cannot make a network namespace: {getattr(error, 'stderr', error)}")
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--disable-warnings",
        "--tb=short",
        f"--basetemp={tmp_path}/inner",
    ]
    command = [*_ISOLATED, *inner, "tests/cluster/on_ray.py"]
    assert subprocess.run(command, env=environment, cwd=ROOT).returncode == 0
