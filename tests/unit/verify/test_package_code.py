"""`device-code` for prebuilt packages, with the real probe on libraries that nvcc made."""

import json
import shutil
import struct
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from opbake.model.accelerators import ACCELERATORS
from opbake.verify.expectation import Expectation, ExpectedExtension
from opbake.verify.facts import DeviceFacts, Facts
from opbake.verify.judge import judge
from opbake.verify.observations import Evidence
from opbake.verify.probing import read_libraries
from opbake.verify.runners import LocalRunner
from tests.support.compilers import cpu_library, cuda_library
from tests.unit.verify.test_damaged_binaries import bundle, compressed, fat_binary, library_with
from tests.unit.verify.test_packages import PROBE

CUDA = Expectation(accelerator=ACCELERATORS["cuda"], toolkit="13.0", packages=("p",))
ROCM = replace(CUDA, accelerator=ACCELERATORS["rocm"], toolkit="7.0")


def needing(library, soname):
    """Link a library's objects again, with a library that is then gone."""
    gone, linked = library.with_name("gone.so"), library.with_name(f"needs-{soname}")
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{soname}", "-o", gone], check=True)
    objects = library.parent.glob("*.o")
    subprocess.run(["c++", "-shared", *objects, "-Wl,--no-as-needed", gone, "-o", linked], check=True)
    return linked


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    def folder():
        return tmp_path_factory.mktemp("library")

    made = {code: cuda_library(folder(), code) for code in ("sm_80", "sm_90a", "compute_80")}
    return made | {
        "for-cuda-12": needing(made["sm_90a"], "libcudart.so.12"),
        "for-a-driver": needing(made["sm_90a"], "libcuda.so.1"),
        "for-tensorrt": needing(made["sm_90a"], "libnvinfer.so.10"),
        "cpu": cpu_library(folder()),
        "gfx942": library_with(folder(), ".hip_fatbin", compressed(bundle("gfx942"))),
        "unknown": library_with(folder(), ".hip_fatbin", b"CCOB\x09\0\1\0" + bytes(64)),
    }


def examine(site, files, expected):
    """Install the package `p` with these libraries, and gather the evidence on it."""
    (site / "p-1.dist-info").mkdir(parents=True)
    names = [Path(shutil.copy(file, site / f"libp{number}.so")).name for number, file in enumerate(files)]
    (site / "p-1.dist-info/METADATA").write_text("Name: p\nVersion: 1\n")
    (site / "p-1.dist-info/RECORD").write_text("".join(f"{name},,\n" for name in names))
    found = subprocess.check_output([sys.executable, "-c", PROBE, site, json.dumps(expected.named_packages)])
    evidence = Evidence(Facts(packages={"status": "ok", "value": json.loads(found)}), expected)
    return replace(evidence, libraries=read_libraries(LocalRunner(Path(sys.executable)), evidence))


def checks_of_p(evidence):
    return {check.id: check for check in judge(evidence).checks if check.op == "p"}


@pytest.mark.parametrize(
    ("held", "expected", "archs", "status", "says"),
    [
        ("sm_80 cpu", CUDA, "8.0 8.9", "pass", "It holds sm_80, which runs on 8.0, 8.9."),
        ("sm_80", CUDA, "8.0 9.0+PTX", "fail", "none of that runs on 9.0+PTX."),
        ("sm_80 sm_90a gfx942 unknown", CUDA, "8.0 9.0", "pass", "sm_80, sm_90a"),
        ("sm_80 sm_90a", CUDA, "10.0", "fail", "none of that runs on 10.0"),
        ("sm_80 compute_80", CUDA, "9.0", "warn", "must compile its PTX"),
        ("sm_80 for-cuda-12", CUDA, "8.0", "pass", "It holds sm_80,"),
        ("sm_80 for-cuda-12", CUDA, "9.0", "fail", "none of that runs on 9.0"),
        ("sm_80 for-a-driver", CUDA, "9.0", "pass", "sm_90a"),
        ("sm_80 for-tensorrt", CUDA, "9.0", "fail", "none of that runs on 9.0"),
        ("for-tensorrt", CUDA, "9.0", "pass", "sm_90a"),
        ("cpu for-cuda-12", CUDA, "9.0", "fail", "needs libcudart.so.12"),
        ("sm_80", replace(CUDA, packages=None), "9.0", "warn", "none of that runs on 9.0"),
        ("sm_80 gfx942", ROCM, "gfx942", "pass", "gfx942"),
        ("gfx942", ROCM, "gfx942 gfx90a", "fail", "none of that runs on gfx90a"),
        ("sm_80", ROCM, "gfx942", "fail", "another vendor: sm_80"),
        ("unknown", ROCM, "gfx942", "skip", "unknown version 9"),
    ],
)
def test_some_of_its_code_must_run_on_each_arch(libraries, tmp_path, held, expected, archs, status, says):
    evidence = examine(tmp_path, map(libraries.get, held.split()), replace(expected, archs=tuple(archs.split())))
    check = checks_of_p(evidence)["device-code"]
    assert (check.status, says in check.message) == (status, True), check


@pytest.mark.parametrize(
    ("held", "expected"),
    [("cpu", replace(CUDA, archs=("9.0",))), ("sm_80", replace(CUDA, accelerator=ACCELERATORS["cpu"]))],
)
def test_nothing_is_sent_where_no_gpu_code_will_run(libraries, tmp_path, held, expected):
    evidence = examine(tmp_path, [libraries[held]], expected)
    assert (evidence.libraries, checks_of_p(evidence)) == ({}, {})


@pytest.mark.parametrize("extensions", [(), (ExpectedExtension("p"),)])
def test_the_card_that_is_present_counts_too(libraries, tmp_path, extensions):
    evidence = examine(tmp_path, [libraries["sm_80"]], replace(CUDA, archs=("8.0",), extensions=extensions))
    checks = checks_of_p(replace(evidence, device=DeviceFacts(cards={"value": [{"name": "H100", "major": 9}]})))
    assert (checks["device-code"].status, checks["card"].status) == ("pass", "fail")


def test_memory_does_not_grow_with_a_library(tmp_path):
    size = 64 << 20
    entry = struct.pack("<H2xIQ12xI8xQ", 2, 48, size, 90, 0)
    large = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 48 + size) + entry + bytes(size) + fat_binary(1)
    library = library_with(tmp_path, ".nv_fatbin", large)
    tracemalloc.start()
    try:
        evidence = examine(tmp_path / "site", [library], replace(CUDA, extensions=(ExpectedExtension("p"),)))
        assert tracemalloc.get_traced_memory()[1] < size / 8
    finally:
        tracemalloc.stop()
    assert [binary.targets for binary in evidence.libraries.values()] == [{"sm_80", "sm_90"}]
