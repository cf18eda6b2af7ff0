"""ROCm's versions and AMD's wheels, on stand-ins that follow the layout in ROCm/TheRock. No compiler runs here."""

import os
import sys
import tarfile

import pytest

from opbake.guest.protocol import StepError
from opbake.guest.steps import preflight
from opbake.guest.toolkits.rocm import Rocm
from opbake.guest.versions import torch_build

STAND_IN_INIT = """
import pathlib, shutil
packages = pathlib.Path(__file__).parent
shutil.unpack_archive(packages / "rocm_sdk_devel/_devel.tar", packages)
(packages / "rocm_sdk_devel/_devel.tar").unlink()
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def stand_in_hipcc(home):
    write(home / "bin/hipcc", "#!/bin/sh\necho 'HIP version: 7.15.26333-0'\n")


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A site-packages with a torch for ROCm 10.0, whose HIP is 7.15."""
    folder = tmp_path / "site-packages"
    write(folder / "torch/__init__.py")
    write(folder / "torch/version.py", "__version__ = '2.15.0'\ncuda = None\nhip = '7.15.26333'\nrocm = '10.0.0'")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr("site.getsitepackages", lambda: [str(folder)])
    return folder


@pytest.fixture
def wheels(packages, tmp_path):
    stand_in_hipcc(packages / "_rocm_sdk_core")
    stand_in_hipcc(tmp_path / "devel")
    write(tmp_path / "devel/include/thrust/complex.h")
    write(tmp_path / "devel/lib/llvm/amdgcn/bitcode/ocml.bc")
    write(packages / "rocm_sdk_devel/__init__.py")
    with tarfile.open(packages / "rocm_sdk_devel/_devel.tar", "w") as archive:
        archive.add(tmp_path / "devel", "_rocm_sdk_devel")
    write(packages / "rocm_sdk.py", STAND_IN_INIT)
    return packages


def test_torch_is_compared_by_release_and_hipcc_by_hip(packages):
    assert torch_build(packages / "torch") == {"version": "2.15.0", "toolkits": {"hip": "7.15"}, "rocm_release": "10.0"}
    assert preflight.check_torch("hip", "10.0") == "7.15"
    with pytest.raises(StepError, match=r"built for ROCm 10\.0, not ROCm 7\.15"):
        preflight.check_torch("hip", "7.15")


def test_an_older_torch_has_only_hips_version(packages):
    write(packages / "torch/version.py", "__version__ = '2.6.0'\ncuda = None\nhip = '6.2.41134-65d174c3e'")
    assert torch_build(packages / "torch")["rocm_release"] == ""
    assert preflight.check_torch("hip", "6.2") == "6.2"


def test_another_hipcc_is_refused_with_both_numbers(wheels):
    with pytest.raises(StepError, match=r"needs ROCm 10\.1 \(hipcc 7\.16\), and the base has .*hipcc 7\.15 in"):
        preflight.choose_toolkit(Rocm, "7.16", "10.1")


def test_the_development_wheel_is_unpacked_and_used(wheels, tmp_path):
    found = preflight.choose_toolkit(Rocm, "7.15")
    assert (found.home.name, found.is_packed) == ("_rocm_sdk_core", True)
    toolkit, home = found.completed(tmp_path), wheels / "_rocm_sdk_devel"
    assert "thrust/complex.h" not in [need.header for need in toolkit.missing_headers()]
    bitcode = str(home / "lib/llvm/amdgcn/bitcode")
    assert toolkit.exports() == {"ROCM_HOME": str(home), "ROCM_PATH": str(home), "HIP_DEVICE_LIB_PATH": bitcode}
    assert (preflight.choose_toolkit(Rocm, "7.15").home, toolkit.is_packed) == (home, False)


def test_the_launcher_in_the_environments_bin_is_not_started(wheels, tmp_path, monkeypatch):
    launcher = f"#!{sys.executable}\nopen('{tmp_path}/started', 'w')\nfrom rocm_sdk_core._cli import hipcc\n"
    write(tmp_path / "venv/bin/hipcc", launcher)
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=os.pathsep)
    assert wheels / "_rocm_sdk_core" in [toolkit.home for toolkit in Rocm.find_all()]
    assert not (tmp_path / "started").exists()


def test_an_op_that_needs_hiprand_asks_for_it(wheels):
    toolkit = Rocm(wheels / "_rocm_sdk_core", "7.15")
    extra = set(toolkit.missing_headers({"hiprand"})) - set(toolkit.missing_headers())
    assert [need.apt for need in extra] == ["hiprand-dev"]


def test_a_later_development_wheel_lacks_only_its_links(wheels):
    (wheels / "rocm_sdk_devel/_devel.tar").unlink()
    write(wheels / "_rocm_sdk_devel/include/thrust/complex.h")
    assert preflight.choose_toolkit(Rocm, "7.15").is_packed
