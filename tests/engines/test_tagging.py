"""What may not get a tag. The candidates are small images with no DeepSpeed, so their real checks fail."""

import json
import subprocess

import pytest

from opbake.cli import run
from opbake.lock import LockFolder
from opbake.matrix import load_matrix
from opbake.pipeline.builder import Builder, Built
from opbake.pipeline.inputs import Inputs
from tests.support.cli import opbake, write_matrix
from tests.support.images import build_image
from tests.support.pinned import PINNED
from tests.support.releases import CPU


@pytest.mark.parametrize("was_tagged", [False, True])
def test_a_failed_check_leaves_no_new_tag(engine, base, unique, tmp_path, monkeypatch, was_tagged):
    name, last_good = f"localhost/opbake:{unique}", engine.inspect(base)
    if was_tagged:
        engine.tag(base, name)
    # A stand-in for the minutes of building.
    candidate = build_image(engine, f"FROM {base}\nLABEL candidate={unique}")
    monkeypatch.setattr(Builder, "build", lambda *_, **__: Built(candidate, {}))

    assert run(["build", "--engine", engine.name, "--matrix", str(write_matrix(tmp_path, **{unique: CPU}))]) == 1
    assert engine.inspect(name) == (last_good if was_tagged else None)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("dist/**/report.json")]
    assert [(each["error"]["code"], each["image"], each["image_id"]) for each in reports] == [
        ("check-failed", None, candidate.id)
    ]


def test_a_prebuilt_image_from_an_older_lock_is_not_released(engine, base, unique, tmp_path):
    matrix, lock = load_matrix(write_matrix(tmp_path, **{unique: CPU})), tmp_path / "locks" / unique
    lock.parent.mkdir()
    lock.write_bytes((PINNED / "locks/cpu").read_bytes())
    inputs = Inputs.of(matrix.targets[0], LockFolder.of(matrix).read(matrix.targets[0]))
    staged = f"localhost/staging:{unique}"
    build_image(engine, f'FROM {base}\nLABEL opbake.inputs="{inputs.label}"', tag=staged)

    def error():
        options = ["--prebuilt=localhost/staging", "--locked", "--engine", engine.name, "--json"]
        return opbake("build", *options, cwd=tmp_path).json["targets"][0]["error"]

    try:
        assert error()["code"] == "check-failed"
        lock.write_text(lock.read_text().replace('"version": "2.13.0+cpu"', '"version": "2.13.1+cpu"'))
        refused = error()
        assert (refused["code"], refused["message"].endswith("These differ: lock.")) == ("stale-prebuilt", True)
    finally:
        subprocess.run([engine.name, "rmi", staged], capture_output=True)
