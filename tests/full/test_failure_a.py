"""Python 3.11, CUDA 12.4, torch 2.5.1 and DeepSpeed 0.15.2, on a real CUDA 12.4 toolkit."""

import shutil
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox
from tests.support.builds import assemble, build, verify
from tests.support.cli import checks, failing
from tests.support.images import build_image, debian

# 0.15.2 reads 9.0a as 9.0.
STACK = {"accelerator": "cuda", "cuda": "12.4", "torch": "2.5.1", "deepspeed": "0.15.2", "archs": ["8.0", "9.0a"]}
TOOLKIT = "/opt/conda/envs/cuda"
WITHOUT_CUSPARSE = f"RUN find {TOOLKIT} -name cusparse.h -delete"


@pytest.fixture(scope="module")
def toolkit(builder):
    micromamba = shutil.which("micromamba")
    assert micromamba, "These tests get CUDA 12.4 from conda-forge: install micromamba."
    files = {"micromamba": Path(micromamba).read_bytes()}
    return assemble(builder, "cuda12/Containerfile", debian(builder, "bookworm"), "cuda12", files)


@pytest.fixture(scope="module")
def old(builder, toolkit, tmp_path_factory):
    return build(builder, tmp_path_factory.mktemp("old"), "cuda12", STACK | {"build_base": toolkit})


def test_it_builds_and_imports_with_a_gpu_in_sight(old):
    assert old["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert "holds sm_80, sm_90a," in checks(old)["device-code fused_adam"]["message"]
    assert checks(old)["import-with-device"]["status"] == "pass"


def test_its_nvcc_only_tells_its_version(builder, old):
    finished = builder.run(old["image"], ["/usr/local/cuda/bin/nvcc", "-c", "kernel.cu"], Sandbox.STRICT)
    assert (finished.status, "no CUDA compiler" in finished.stderr) == (1, True)


def test_without_that_nvcc_it_would_break_on_a_gpu(builder, old):
    image = build_image(builder, f"FROM {old['image']}\nUSER 0\nRUN rm -r /usr/local/cuda")
    assert failing(verify(builder, image.id)) == {"import-with-device"}


def test_without_its_cache_settings_it_needs_a_writable_home(builder, old):
    image = build_image(builder, f"FROM {old['image']}\nENV TRITON_CACHE_DIR=/home/opbake/.triton")
    assert failing(verify(builder, image.id)) == {"unprivileged"}


def test_the_preflight_names_a_missing_header_and_its_package(builder, toolkit, tmp_path):
    build_image(builder, f"FROM {toolkit}\n{WITHOUT_CUSPARSE}", tag="localhost/opbake-test-base:no-cusparse")
    target = STACK | {"build_base": "localhost/opbake-test-base:no-cusparse"}
    report = build(builder, tmp_path, "no-cusparse", target, status=1)
    assert "cusparse.h (libcusparse-dev-12-4)" in report["error"]["message"]
    assert "[opbake] compiling" not in report["log"]


def test_the_image_that_shipped_is_rejected(builder, toolkit, old):
    """It had nvcc, no cusparse.h where nvcc looks, and fused_adam left to JIT."""
    shipped = f"""
        FROM {toolkit} AS toolkit
        {WITHOUT_CUSPARSE} && find {TOOLKIT} -name 'libcu[bsr]*' ! -type d -delete
        FROM {old["image"]}
        USER 0
        COPY --from=toolkit {TOOLKIT} {TOOLKIT}
        ENV CUDA_HOME={TOOLKIT}
        RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3.11-dev && \\
            sed -i "s/'fused_adam': 1/'fused_adam': False/" /opt/opbake/venv/lib/*/*/deepspeed/git_version_info_*.py
    """
    report = verify(builder, build_image(builder, shipped).id, "--op", "fused_adam")
    assert report["proof"] == {"fused_adam": "none"}
    assert "JIT cannot work either, for lack of cusparse.h" in checks(report)["prebuilt fused_adam"]["message"]
