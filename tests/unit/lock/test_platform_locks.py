"""A lock for either platform is made on this one. uv is real, and the packages are stand-ins."""

import hashlib
import json
from pathlib import Path

from tests.support.cli import opbake, write_matrix
from tests.support.index import standin_wheel

CPU = {"accelerator": "cpu", "torch": "2.12.0", "deepspeed": "0.20.2", "pip": ["fast"]}


def saved(name):
    return json.loads(Path("locks", name).read_text())


def test_markers_and_wheels_are_the_images(index):
    hashes = {}
    for machine in ("x86_64", "aarch64"):
        requires = ["mkl; platform_machine == 'x86_64'", "nvpl; platform_machine == 'aarch64'"]
        wheel = standin_wheel(index.folder, "fast", "1.0", *requires, tag=f"cp311-cp311-manylinux_2_28_{machine}")
        hashes[machine] = [hashlib.sha256(wheel.read_bytes()).hexdigest()]
    for name in ("mkl", "nvpl"):
        standin_wheel(index.folder, name, "1.0")
    write_matrix(Path(), train=CPU | {"platform": ["amd64", "arm64"]})
    assert opbake("lock").status == 0
    for name, machine, library in (("train", "x86_64", "mkl"), ("train-arm64", "aarch64", "nvpl")):
        packages = saved(name)["packages"]
        assert (packages["fast"]["sha256"], packages.keys() & {"mkl", "nvpl"}) == (hashes[machine], {library})
    assert "platform" not in saved("train")["asked"]
    first = opbake("diff", "locks/train", "locks/train-arm64", "--json").json["changes"][0]
    assert (first["kind"], first["before"], first["after"]) == ("platform", "linux/amd64", "linux/arm64")

    # The target keeps its id, and must not keep the other platform's hashes.
    write_matrix(Path(), train=CPU | {"platform": "arm64"})
    assert "platform is linux/arm64" in opbake("render", "--locked", "-o", "out").stderr
    assert opbake("lock").status == 0
    assert saved("train")["packages"] == saved("train-arm64")["packages"]


def test_a_package_with_no_wheel_for_arm64_is_named(index):
    standin_wheel(index.folder, "fast", "1.0", tag="cp311-cp311-manylinux_2_28_x86_64")
    write_matrix(Path(), train=CPU | {"platform": ["amd64", "arm64"]})
    amd64, arm64 = opbake("lock", "--json").json["targets"]
    assert (amd64["ok"], arm64["error"]["code"]) == (True, "unresolvable")
    assert "fast" in arm64["error"]["message"] and "aarch64" in arm64["error"]["message"]
