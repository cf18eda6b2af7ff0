"""Packages that compile against torch, built for real."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.builds import CUDA, build
from tests.support.cli import checks, failing, opbake, write_matrix
from tests.support.images import shell

AXPY = Path(__file__).parents[1] / "projects/axpy"
ONE_ARCH = CUDA | {"archs": ["8.0"]}
PROOFS = ("prebuilt", "device-code", "cpu-baseline")


@pytest.fixture
def project(tmp_path):
    shutil.copytree(AXPY, tmp_path / "axpy")
    return tmp_path


def test_a_local_project_gets_device_code_and_only_its_wheel_reaches_the_image(builder, project):
    report = build(builder, project, "axpy", ONE_ARCH | {"extensions": ["./axpy"]})
    assert [checks(report)[f"{proof} axpy"]["status"] for proof in PROOFS] == ["pass"] * 3
    script = "import torch, axpy; y = torch.ones(9); axpy.axpy(2.0, torch.ones(9), y); print(y.sum().item())"
    assert shell(builder, report["image"], f"python3 -c '{script}'; find /opt -name kernel.cu") == "27.0"


def test_the_compilers_that_cc_and_cxx_name_get_the_baseline_and_torchs_standard(builder, project):
    env = {"CC": "/usr/bin/gcc", "CXX": "ccache /usr/bin/g++", "AXPY_FLAGS": "-march=native -std=c++17"}
    report = build(builder, project, "axpy", ONE_ARCH | {"extensions": [{"requirement": "./axpy", "env": env}]})
    assert report["proof"]["axpy"] == "loaded"
    compiles = [line for line in report["log"].splitlines() if " -o " in line and "/torch/include" in line]
    assert any(" /usr/bin/g++ -march=x86-64-v3 " in line for line in compiles)
    assert any(" -ccbin /usr/bin/gcc " in line for line in compiles)


@pytest.mark.parametrize(
    ("env", "fault"),
    [
        ({"FORCE_CUDA": "0"}, "device-code"),
        ({"AXPY_FLAGS": "-march=skylake-avx512 -mprefer-vector-width=512"}, "cpu-baseline"),
    ],
)
def test_one_with_no_device_code_or_for_a_newer_cpu_gets_no_tag(builder, project, env, fault):
    report = build(
        builder, project, "axpy-broken", ONE_ARCH | {"extensions": [{"requirement": "./axpy", "env": env}]}, 1
    )
    assert failing(report) == {f"{fault} axpy"}
    assert builder.inspect("localhost/opbake:full-axpy-broken") is None


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("extensions", "causal-conv1d"),
        ("pip", "torch-scatter"),
        ("extensions", "grouped-gemm"),
        ("extensions", "mamba-ssm"),
        pytest.param(
            "extensions",
            "flash-attn",
            marks=pytest.mark.skipif(
                "BUILD_FLASH_ATTN" not in os.environ, reason="It takes hours: set BUILD_FLASH_ATTN."
            ),
        ),
    ],
)
def test_a_known_one_is_compiled_for_the_targets_archs(builder, tmp_path, key, name):
    report = build(builder, tmp_path, name, ONE_ARCH | {key: [name]})
    assert [checks(report)[f"{proof} {name}"]["status"] for proof in PROOFS] == ["pass"] * 3


def test_transformer_engine_is_locked_at_a_release_that_loads_with_torchs_cublas(builder, tmp_path):
    target = ONE_ARCH | {"pip": ["transformer-engine[pytorch]"], "extensions": ["transformer-engine-torch"]}
    write_matrix(tmp_path, **{"full-transformer-engine": target})
    assert opbake("lock", cwd=tmp_path).status == 0
    report = build(builder, tmp_path, "transformer-engine", target)
    assert report["proof"]["transformer-engine-torch"] == "loaded"
    assert "transformer_engine_cu13" in shell(builder, report["image"], "find /opt -name 'transformer*.dist-info'")
