"""The preflight and the doctor, on NVIDIA's real nvcc laid out as different installers do."""

import os
import shutil
import subprocess
import sys

import pytest

from opbake.explain.doctor import device_checks
from opbake.guest.protocol import StepError
from opbake.guest.steps import preflight
from opbake.guest.steps.jobs import usable_cores, usable_memory
from opbake.guest.toolkits.cuda import Cuda
from tests.support.cli import opbake
from tests.support.compilers import CUDA_WHEELS


@pytest.fixture
def conda(tmp_path, monkeypatch):
    """conda's layout, with nothing on PATH or in CUDA_HOME. cuSPARSE's header is absent; the others are empty."""
    target = tmp_path / "conda/targets" / {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}[os.uname().machine]
    shutil.copytree(CUDA_WHEELS / "include", target / "include")
    for header in ("cublas_v2.h", "cusolverDn.h", "curand_kernel.h"):
        (target / "include" / header).touch()
    (target / "lib").symlink_to(CUDA_WHEELS / "lib")
    (tmp_path / "conda/bin").symlink_to(CUDA_WHEELS / "bin")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    return tmp_path / "conda"


@pytest.fixture
def python_with_torch(tmp_path):
    """A virtualenv with a stand-in torch: its version file, which is all that the doctor reads."""

    def make(cuda):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
        torch = next(tmp_path.glob("venv/lib/*/site-packages")) / "torch"
        torch.mkdir()
        (torch / "__init__.py").write_text("raise SystemExit('not to be imported')")
        (torch / "version.py").write_text(f"__version__ = '2.14.1'\ncuda: str = '{cuda}'\nhip = None")
        return tmp_path / "venv/bin/python"

    return make


def test_a_header_counts_only_where_the_compiler_looks(conda):
    (conda / "cusparse.h").touch()
    with pytest.raises(StepError, match=r"link cusparse\.h \(libcusparse-dev(el)?-13-0\)\.$"):
        preflight.refuse_missing(Cuda(conda, "13.0").missing_headers())


def test_wheels_are_completed_with_the_names_that_a_linker_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", "")
    wheels = Cuda(CUDA_WHEELS, "13.0")
    assert "libcudart.so" in wheels.unlinkable_libraries()
    assert "cuda_runtime_api.h" not in [need.header for need in wheels.completed(tmp_path).missing()]


def test_an_arch_that_nvcc_lacks_is_found_by_compiling():
    toolkit = Cuda(CUDA_WHEELS, "13.0")
    assert toolkit.compile_error(["8.0", "9.0a+PTX"]) == ""
    assert "compute_70" in toolkit.compile_error(["7.0"])


def test_a_toolkit_of_another_version_is_refused():
    with pytest.raises(StepError, match=r"torch needs CUDA 11\.1, and the base has .*13\.0 in"):
        preflight.choose_toolkit(Cuda, "11.1")


def test_a_script_on_path_does_not_hide_the_toolkit_that_it_starts(tmp_path, monkeypatch):
    script = tmp_path / "local/bin/nvcc"
    script.parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\nexec {CUDA_WHEELS}/bin/nvcc "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    assert tmp_path / "local" in [toolkit.home for toolkit in Cuda.find_all()]
    assert (preflight.choose_toolkit(Cuda, "13.0").home / "include/cuda_runtime_api.h").exists()


def test_a_compiler_that_lacks_the_baseline_is_refused():
    with pytest.raises(StepError, match="x86-64-v9"):
        preflight.check_host_compiler("-march=x86-64-v9", set())


def test_the_doctor_finds_conda_and_its_exports_work(conda, python_with_torch):
    report = opbake("doctor", "--python", python_with_torch("13.0"), "--json").json
    assert {"kind": "CUDA", "version": "13.0", "home": str(conda), "chosen": True} in report["toolkits"]
    assert any("cusparse.h" in check["message"] and check["status"] == "warn" for check in report["checks"])

    program = "echo '#include <cuda_runtime_api.h>\nint main() { cudaFree(0); }' | c++ -x c++ - -lcudart"
    script = "\n".join([*report["exports"], program, "command -v nvcc"])
    env = os.environ | {"HOME": str(conda)}
    assert subprocess.check_output(["sh", "-ec", script], cwd=conda, env=env, text=True) == f"{conda}/bin/nvcc\n"


def test_the_doctor_says_when_no_toolkit_matches(conda, python_with_torch):
    report = opbake("doctor", "--python", python_with_torch("9.2"), "--json").json
    assert report["exports"] == []
    assert "No toolkit here matches torch's CUDA 9.2." in [check["message"] for check in report["checks"]]


@pytest.mark.parametrize(("driver", "status"), [("535.104.05", "warn"), ("580.65.06", "pass")])
def test_the_driver_is_compared_with_torch(tmp_path, driver, status):
    """On a stand-in for /dev and /sys."""
    for name, text in {"dev/nvidia0": "", "dev/nvidiactl": "", "sys/module/nvidia/version": driver}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (check,) = device_checks({"cuda": "13.0"}, tmp_path)
    assert (check.status, check.message) == (status, f"1 cuda device(s), with the nvidia driver {driver}.")


def test_cgroup_limits_bound_the_jobs(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000")
    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))
    (tmp_path / "cpu.max").write_text("50000 100000")
    (tmp_path / "memory.max").write_text("1000")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 1000)
