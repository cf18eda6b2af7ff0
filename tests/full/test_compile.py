"""The compile step's shortcuts change no device code, and a torch that defeats them still gets its ops."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from opbake.guest.toolkits.cuda import Cuda
from tests.support.builds import unpack_release
from tests.support.compilers import CUDA_WHEELS
from tests.support.environments import install, packages, virtualenv, wheel, with_torch

FUSED = ("fused_adam", "fused_lion", "fused_lamb")
DEEPSPEED_BUILD_NEEDS = ("numpy", "packaging", "psutil", "py-cpuinfo", "setuptools")


def sass(library, tools):
    """Each kernel's instructions, without the notes on how they were compiled."""
    env = os.environ | {"NVDISASM_PATH": str(tools)}
    listing = subprocess.check_output([CUDA_WHEELS / "bin/cuobjdump", "--dump-sass", library], env=env, text=True)
    return re.findall(r"^\s*(?:code for|Function :|/\*).*", listing, re.MULTILINE)


def test_the_sass_is_that_of_the_documented_recipe(pytestconfig, tmp_path, monkeypatch):
    cuda_torch = with_torch(pytestconfig, "2.14.1")
    peer = virtualenv(tmp_path / "peer", over=cuda_torch)
    install(peer, *DEEPSPEED_BUILD_NEEDS, "nvidia-cuda-nvdisasm==13.*")
    monkeypatch.syspath_prepend(packages(cuda_torch))
    toolkit = Cuda(CUDA_WHEELS, "13.0").completed(tmp_path)
    source = unpack_release("0.20.3", tmp_path / "source")
    recipe = {f"DS_BUILD_{op.upper()}": "1" for op in FUSED} | toolkit.exports()
    recipe |= {"DS_ACCELERATOR": "cuda", "TORCH_CUDA_ARCH_LIST": "8.0;9.0"}
    subprocess.run(
        [peer / "bin/python", "setup.py", "-q", "build_ext"], cwd=source, env=os.environ | recipe, check=True
    )

    report = wheel(cuda_torch, tmp_path, "--op", ",".join(FUSED), "--arch", "8.0,9.0", "--deepspeed", "0.20.3")
    assert "does not compile with narrow" not in (tmp_path / "build.log").read_text()
    with zipfile.ZipFile(report["wheel"]) as archive:
        archive.extractall(tmp_path / "ours")
    tools = packages(peer) / "nvidia/cu13/bin"
    for op in FUSED:
        ours, documented = (sass(next(root.rglob(f"{op}_op*.so")), tools) for root in (tmp_path / "ours", source))
        assert {"code for sm_80", "code for sm_90"} < set(map(str.strip, ours))
        assert ours == documented


@pytest.mark.parametrize(
    ("old", "new"),
    [("_run_ninja_build", "_run_ninja_renamed"), ("'build.ninja'", "'moved.ninja'")],
    ids=["function renamed", "file renamed"],
)
def test_a_torch_that_runs_ninja_in_another_way_compiles_the_ops_itself(pytestconfig, tmp_path, old, new):
    cpu_torch = with_torch(pytestconfig, "2.13.0+cpu")
    environment = virtualenv(tmp_path / "venv", over=cpu_torch)
    torch = Path(
        shutil.copytree(packages(cpu_torch) / "torch", packages(environment) / "torch", copy_function=os.symlink)
    )
    loader = torch / "utils/cpp_extension.py"
    text = loader.read_text()
    assert old in text
    loader.unlink()
    loader.write_text(
        text.replace(old, new).replace("['ninja', '-v']", f"['ninja', '-f', {new}]" if "." in new else "['ninja']")
    )

    assert wheel(environment, tmp_path, "--op", "deepspeed_shm_comm")["proof"] == {"deepspeed_shm_comm": "computed"}
    assert "warning: this torch compiles the ops itself" in (tmp_path / "build.log").read_text()
