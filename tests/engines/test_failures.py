"""The real pipeline, on builds that fail before they download torch."""

import json
import signal
import subprocess

import pytest

from tests.support.builds import CPU, CUDA
from tests.support.cli import COMMAND, opbake, write_matrix
from tests.support.images import build_image

ABSENT = CUDA | {"build_base": "example.invalid/cuda:13.0"}
NO_SUCH_PYTHON = CPU | {"python": "3.99"}


def test_a_missing_vendor_image_is_named_and_exits_3(engine, tmp_path):
    write_matrix(tmp_path, nvidia=ABSENT)
    ran = opbake("build", "--engine", engine.name, cwd=tmp_path)
    assert ran.status == 3
    assert "example.invalid/cuda:13.0" in ran.stderr


def test_a_failure_keeps_the_last_good_tag_and_the_other_targets_go_on(engine, base, unique, tmp_path):
    engine.tag(base, f"localhost/opbake:{unique}")
    write_matrix(tmp_path, first=ABSENT, **{unique: NO_SUCH_PYTHON})
    ran = opbake("build", "--engine", engine.name, "--json", cwd=tmp_path)

    assert (ran.status, ran.json["ok"]) == (1, False)
    assert [each["error"]["code"] for each in ran.json["targets"]] == ["image-unavailable", "python-unavailable"]
    assert engine.inspect(f"localhost/opbake:{unique}").id == engine.inspect(base).id
    report = json.loads((tmp_path / "dist" / unique / "report.json").read_text())
    assert (report["schema"], report["image"], set(report["proof"].values())) == (1, None, {"none"})
    assert report["bases"][0]["used"] == base
    assert "[opbake] installing Python" in (tmp_path / "dist" / unique / "build.log").read_text()


def test_an_interrupted_build_exits_130_with_no_tag(engine, base, unique, tmp_path):
    # The label keeps the layer cache from finishing the first stage before the signal comes.
    build_image(engine, f"FROM {base}\nLABEL fresh={unique}", tag=f"localhost/opbake:{unique}")
    write_matrix(tmp_path, never=CPU | {"base": f"localhost/opbake:{unique}"})
    command = [*COMMAND, "build", "--engine", engine.name]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as build:
        assert any("installing Python" in line for line in build.stderr)
        build.send_signal(signal.SIGTERM)
        assert "Traceback" not in build.stderr.read()
    assert build.returncode == 130
    assert engine.inspect("localhost/opbake:never") is None
    assert [path.name for path in (tmp_path / "dist/never").glob("[!.]*")] == ["build.log"]


@pytest.mark.slow
def test_an_image_with_no_python_fails_verification(engine, base):
    ran = opbake("verify", base, "--engine", engine.name, "--json")
    assert (ran.status, ran.json["proof"]) == (1, {"fused_adam": "none"})
    assert "No Python starts" in ran.json["error"]["message"]
