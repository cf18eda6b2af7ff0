"""`make test-device`, rehearsed on the CPU with no index."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.environments import snapshot, with_torch
from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]


def test_it_builds_compares_and_trains_with_no_network(pytestconfig, tmp_path):
    environment, wheels, reports = with_torch(pytestconfig, "2.13.0+cpu"), tmp_path / "wheels", tmp_path / "reports"
    python = "{}.{}".format(*sys.version_info)
    subprocess.run([sys.executable, ROOT / "scripts/download_device_wheels.py", wheels, python], check=True)
    before = snapshot(environment)

    nowhere = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"http://127.0.0.1:{free_port()}/simple")
    settings = [f"PYTHON={environment}/bin/python", f"WHEELS={wheels}", f"REPORTS={reports}", "ARGS=--soak=2s"]
    settings.append(f"BUILDS={tmp_path / 'builds'}")
    env = os.environ | nowhere | {"PIP_FIND_LINKS": ""}
    subprocess.run(["make", "-C", ROOT, "test-device", *settings], env=env, check=True)

    proofs = {name: json.loads((reports / f"{name}.json").read_text())["proof"] for name in ("verify", "soak")}
    assert proofs == {"verify": {"fused_adam": "computed", "cpu_adam": "computed"}, "soak": {"fused_adam": "soaked"}}
    assert snapshot(environment) == before
