"""`verify` on CUDA images that are really broken, each in one way. tests/promise has the CPU image's cases."""

from functools import partial
from pathlib import Path

import pytest

from tests.support.broken import PACKAGES, message, verify_after
from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing


@pytest.fixture
def broken(builder):
    return partial(verify_after, builder)


def test_an_op_left_to_jit(builder, cuda):
    report = verify(builder, cuda["image"], "--op", "fused_lamb,cpu_adam")
    assert report["proof"] == {"fused_lamb": "none", "cpu_adam": "computed"}
    assert all(lack in message(report, "prebuilt fused_lamb") for lack in ("C++ compiler", "Python.h", "nvcc"))


@pytest.mark.parametrize(
    ("change", "status", "told"),
    [
        ("RUN rm /usr/bin/gcc", "fail", "torch runs aten::bmm through Triton, which cannot compile here"),
        ("RUN rm /usr/include/python3.11/Python.h", "fail", "aten::bmm"),
        ("ENV TRITON_CACHE_DIR=/root/triton", "fail", "/root/triton"),
        ("RUN rm /usr/bin/gcc\nENV TORCH_DISABLE_NATIVE_JIT=1", "warn", "torch.compile and Triton kernels would fail"),
    ],
    ids=["no compiler", "no headers", "cache of root", "switched off"],
)
def test_what_torch_compiles_at_run_time(broken, cuda, change, status, told):
    assert message(cuda, "runtime-jit") == "Triton builds and loads a module, which torch needs for aten::bmm."
    found = checks(broken(cuda, change, "--op", "cpu_adam"))["runtime-jit"]
    assert (found["status"], told in found["message"]) == (status, True), found


def test_the_cpu_fused_adam_in_a_cuda_image(broken, cpu, cuda):
    """What a build with no card and no DS_ACCELERATOR gives."""
    swap = f"COPY --from=cpu {PACKAGES}/deepspeed {PACKAGES}/deepspeed"
    report = broken(cuda, swap, "--op", "fused_adam", stages=f"FROM {cpu['image']} AS cpu")
    assert "built for cpu, and this is a cuda image" in message(report, "accelerator")
    assert "no cuda device code" in message(report, "device-code fused_adam")


@pytest.mark.parametrize("setting", ["cpu", "rocm"])
def test_a_wrong_ds_accelerator(broken, cuda, setting):
    report = broken(cuda, f"ENV DS_ACCELERATOR={setting}")
    assert f"DS_ACCELERATOR is '{setting}'" in message(report, "accelerator")
    assert set(report["proof"].values()) == {"none"}


def test_torch_changed_after_the_build(broken, cpu, cuda):
    """An install of CUDA torch 2.14 over ops that were built for CPU torch 2.13."""
    swap = f"COPY --from=cpu {PACKAGES}/deepspeed {PACKAGES}/deepspeed\nENV DS_ACCELERATOR=cpu"
    report = broken(cuda, swap, "--accel", "cpu", "--op", "cpu_adam", stages=f"FROM {cpu['image']} AS cpu")
    assert "built for torch 2.13, and the image has 2.14.1" in message(report, "abi")
    assert failing(report) == {"abi", "prebuilt cpu_adam"}


@pytest.mark.parametrize(
    ("arch", "of_op", "of_torch"),
    [("8.9", "pass", "pass"), ("7.5", "fail", "pass"), ("12.0", "warn", "pass"), ("7.0", "fail", "fail")],
)
def test_archs_follow_cudas_rules(builder, cuda, arch, of_op, of_torch):
    found = checks(verify(builder, cuda["image"], "--op", "fused_adam", "--arch", arch))
    assert (found["device-code fused_adam"]["status"], found["device-code"]["status"]) == (of_op, of_torch)


def test_avx512_in_an_image_for_older_cpus(builder, tmp_path):
    """Where this machine lacks AVX-512, the op crashes as well, and the image gets no tag."""
    crashing = set() if "avx512f" in Path("/proc/cpuinfo").read_text() else {"prebuilt cpu_adam"}
    target = CPU | {"cpu_baseline": "x86-64-v4", "ops": ["cpu_adam"]}
    wide = build(builder, tmp_path, "cpu-v4", target, status=1 if crashing else 0)
    report = verify(builder, wide["image_id"], "--cpu-baseline", "x86-64-v3")
    assert failing(report) == {"cpu-baseline cpu_adam", *crashing}
    assert "AVX512F" in message(report, "cpu-baseline cpu_adam")


def test_computed_can_be_required(builder, cuda):
    assert failing(verify(builder, cuda["image"], "--require", "computed")) == {"require fused_adam"}
