"""The `packages` check with the real probe, on small packages and real libraries. tests/full has real packages."""

import json
import subprocess
import sys

import pytest

from opbake.model.platforms import PLATFORMS
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules.other_packages import packages
from tests.support.cli import NATIVE
from tests.support.compilers import cpu_library

PROBE = """
import json, sys
from functools import partial
from opbake.guest.probe.isolation import isolated
from opbake.guest.probe.distributions import examine_packages
standard = [entry for entry in sys.path if entry.startswith(sys.base_prefix)]
sys.path[:] = [sys.argv[1], *(entry for entry in standard if "site-packages" not in entry)]
print(json.dumps(examine_packages(json.loads(sys.argv[2]), partial(isolated, seconds=60))))
"""


@pytest.fixture
def install(tmp_path):
    def distribution(name, files, *requires, version="1.0"):
        """A file whose content is a list is a library that links those, none of which exists."""
        info = tmp_path / f"{name}-{version}.dist-info"
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        metadata = {info / "METADATA": "\n".join(fields), info / "RECORD": "".join(f"{file},,\n" for file in files)}
        for path, content in (metadata | {tmp_path / file: each for file, each in files.items()}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content) if isinstance(content, str) else library(path, content)

    def library(path, needs):
        shared = ["cc", "-shared", "-x", "c", "/dev/null", "-x", "none"]
        for name in needs:
            subprocess.run([*shared, f"-Wl,-soname,{name}", "-o", tmp_path / f"gone-{name}"], check=True)
        subprocess.run(
            [*shared, "-Wl,--no-as-needed", *(tmp_path / f"gone-{n}" for n in needs), "-o", path], check=True
        )

    return distribution


@pytest.fixture
def judged(tmp_path):
    def finding(*asked, own=True, inherited=()):
        names = {each.split("[")[0].split("=")[0]: [] for each in asked}
        found = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, tmp_path, json.dumps(names)]))
        for name in inherited:
            found["installed"][name]["inherited"] = True
        facts = Facts(
            machine={"python_version": "3.11", "processor": NATIVE.machine}, packages={"status": "ok", "value": found}
        )
        return packages(Evidence(facts, Expectation(packages=asked if own else None)))

    return finding


@pytest.mark.parametrize(
    ("files", "status", "told"),
    [
        ({"p/__init__.py": "", "tests/__init__.py": "import absent"}, "pass", "import and find their libraries: p"),
        ({"space/p/__init__.py": "1 / 0"}, "fail", "`import space.p` fails: ZeroDivisionError"),
        ({"p.py": "raise OSError('undefined symbol: f, version libcublasLt.so.13')"}, "fail", "a newer libcublasLt"),
        ({"p.py": "import os; os.abort()"}, "fail", "SIGABRT"),
        (
            {"p/__init__.py": "from . import c", "p/c.abi3.so": ["libabsent.so.1", "libmpi.so.999"]},
            "fail",
            "Add openmpi-bin",
        ),
        ({"p/__init__.py": "", "p/lazy.abi3.so": ["libabsent.so.1"]}, "fail", "package that has libabsent.so.1"),
        ({"p/__init__.py": "", "p/deep/c.abi3.so": ["libabsent.so.1"]}, "fail", "needs libabsent.so.1"),
        ({"p/__init__.py": "", "p/x/c.abi3.so": [], "p/x/plugin.abi3.so": ["libabsent.so.1"]}, "warn", "plugins"),
        (
            {"p/__init__.py": "", "p/x/c.one.abi3.so": [], "p/x/c.two.abi3.so": ["libabsent.so.1"]},
            "pass",
            "import and find their libraries: p",
        ),
        ({"p/__init__.py": "", "p/libp_cpu.so": [], "p/libp_cuda11.so": ["libcudart.so.11"]}, "pass", ""),
        ({"p/__init__.py": "from . import c", "p/c.abi3.so": ["libcuda.so.999"]}, "skip", "libcuda.so.999"),
        ({"p/__init__.py": "from . import c", "p/c.abi3.so": ["libcuda.so.999", "libabsent.so"]}, "fail", "libabsent"),
        ({"p.py": "raise RuntimeError('Found no NVIDIA driver on your system.')"}, "skip", "driver or a card"),
        ({"p.py": "raise RuntimeError('Cannot re-initialize CUDA in forked subprocess.')"}, "skip", "driver or a card"),
    ],
)
def test_a_package_imports_and_finds_its_libraries(install, judged, files, status, told):
    install("p", files)
    finding = judged("p")
    assert (finding.status, told in f"{finding.message} {finding.fix}") == (status, True), finding


@pytest.mark.parametrize(("bundled", "status"), [("libamdhip64.so", "pass"), ("libamdhip64.so.6", "fail")])
def test_torch_may_bundle_a_library_without_the_version_in_its_name(install, judged, bundled, status):
    install("torch", {f"torch/lib/{bundled}": []})
    install("p", {"p/__init__.py": "", "p/deep/c.abi3.so": ["libamdhip64.so.7"]})
    assert judged("p").status == status


def test_an_extras_requirements_count_only_if_it_is_asked_for(install, judged):
    install("p", {}, "absent; extra == 'more'", "other; python_version < '3'", "not a requirement !")
    assert judged("p").status == "pass"
    assert judged("p[more]").message == "p requires absent, and it is not installed."
    assert judged("p==2").message == "the matrix requires p==2, and the image has 1.0."


@pytest.mark.parametrize(
    ("requirer", "options", "status"),
    [
        ("peft", {}, "fail"),
        ("peft", {"own": False}, "warn"),
        ("peft", {"inherited": ["peft", "old"]}, "warn"),
        ("peft", {"inherited": ["peft"]}, "fail"),
        ("torch", {"own": False}, "fail"),
        ("deepspeed", {"inherited": ["deepspeed", "old"]}, "fail"),
    ],
)
def test_whose_conflict_it_is_decides_how_bad_it_is(install, judged, requirer, options, status):
    install(requirer, {}, "old>=2")
    install("old", {})
    assert judged(**options).status == status


@pytest.mark.parametrize(("requirement", "status"), [("triton>=3.0", "pass"), ("triton>=9", "fail")])
def test_the_vendors_triton_stands_for_triton(install, judged, requirement, status):
    install("triton-rocm", {}, version="3.7.0+gitabc")
    install("p", {}, requirement)
    assert judged("p", "triton").status == status


def test_two_tritons_have_overwritten_each_other(install, judged):
    install("triton-rocm", {})
    install("triton", {})
    assert judged("triton").status == "fail"


@pytest.mark.parametrize(
    ("foreign", "own", "status"),
    [
        ("p/deep/c.abi3.so", [], "fail"),
        ("p/libfast.so.1", ["p/c.abi3.so"], "fail"),
        ("p/c.cpython-311-{machine}-linux-gnu.so", [], "fail"),
        ("p/tools/attach_linux_{architecture}.so", [], "pass"),
        ("p/{machine}/libfast.so", [], "pass"),
        ("p/b/libfast.so", ["p/a/libfast.so"], "pass"),
    ],
)
def test_a_library_for_the_other_platform_fails_unless_it_is_meant(install, judged, tmp_path, foreign, own, status):
    (other,) = set(PLATFORMS) - {NATIVE}
    foreign = foreign.format_map(vars(other))
    install("p", {"p/__init__.py": "", foreign: "", **{name: [] for name in own}})
    cpu_library(tmp_path, machine=other.machine).replace(tmp_path / foreign)
    finding = judged("p")
    assert (finding.status, f"is for {other.title}" in finding.message) == (status, status == "fail"), finding
