"""`opbake wheel`, with real compilers, torch and DeepSpeed."""

import json
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from opbake.host.settings import Settings
from tests.support.builds import unpack_release
from tests.support.cli import COMMAND, checks, failing, opbake
from tests.support.compilers import CUDA_WHEELS
from tests.support.environments import install, packages, snapshot, virtualenv, wheel, with_torch
from tests.support.git import commit_all
from tests.support.ports import free_port

CPU_PROOF = dict.fromkeys(("fused_adam", "cpu_adam", "deepspeed_shm_comm"), "computed")
ZERO2_OFFLOAD = {
    "optimizer": {"type": "AdamW"},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
}
# In a mount namespace of its own, so that the machine keeps what it has.
HIDE_TOOLKITS = """
for folder in /usr/local/cuda* /opt/cuda* /usr/lib/nvidia-cuda-toolkit; do
    if [ -d "$folder" ]; then mount -t tmpfs hidden "$folder"; fi
done
unset CUDA_HOME CUDA_PATH
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Changing mounts needs root.")


@pytest.fixture(scope="module")
def cpu_torch(pytestconfig):
    return with_torch(pytestconfig, "2.13.0+cpu")


@pytest.fixture(scope="module")
def cuda_torch(pytestconfig):
    return with_torch(pytestconfig, "2.14.1")


@pytest.fixture
def environment(cpu_torch, tmp_path):
    return virtualenv(tmp_path / "venv", over=cpu_torch)


def source_in(folder, change=""):
    """A folder for PIP_FIND_LINKS with DeepSpeed's source, and `change` added to its cpu_adam."""
    source = unpack_release("0.20.3", folder / "source")
    with (source / "deepspeed/ops/adam/cpu_adam.py").open("a") as file:
        file.write(change)
    (folder / "links").mkdir()
    with tarfile.open(folder / "links/deepspeed-0.20.3.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(source, "deepspeed-0.20.3")
    return {"PIP_FIND_LINKS": str(folder / "links")}


def wheel_after(mounts, *arguments):
    command = ["unshare", "--mount", "sh", "-ec", f'{mounts}\nexec "$@"', "sh", *COMMAND, "wheel", "--json", *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_the_environment_is_left_untouched(cpu_torch, tmp_path):
    before = snapshot(cpu_torch)
    report = wheel(cpu_torch, tmp_path)
    assert (report["proof"], report["installed"]) == (CPU_PROOF, {})
    assert Path(report["wheel"]).is_file()
    assert snapshot(cpu_torch) == before


def test_it_installs_what_is_missing_and_then_needs_no_network_or_compile(environment, tmp_path):
    install(environment, "pydantic<2", "tqdm==4.66.0")
    installed = wheel(environment, tmp_path, "--install")["installed"]
    assert {"deepspeed", "pydantic", "hjson"} <= installed.keys()
    assert not {"torch", "tqdm"} & installed.keys()
    assert opbake("verify", "--python", environment, "--op", "cpu_adam", "--require", "computed").status == 0

    offline = source_in(tmp_path) | {"PIP_INDEX_URL": f"http://127.0.0.1:{free_port()}/simple"}
    again = wheel(environment, tmp_path, "--install", env=offline | {"UV_DEFAULT_INDEX": offline["PIP_INDEX_URL"]})
    assert again["installed"].keys() == {"deepspeed"}
    assert again["compile"]["cached"] == again["compile"]["files"]


def test_a_fork_is_built_from_its_commit_or_left_alone(environment, tmp_path):
    source = unpack_release("0.20.3", tmp_path / "fork")
    (source / "deepspeed/ours.py").write_text("FORK = True\n")
    commit = commit_all(source)
    install(environment, "--no-deps", f"deepspeed @ git+{source.as_uri()}@{commit}")
    assert wheel(environment, tmp_path, "--op", "cpu_adam", "--install")["target"]["deepspeed"] == commit
    assert (packages(environment) / "deepspeed/ours.py").exists()

    before = snapshot(environment)
    assert wheel(environment, tmp_path, "--install", status=2)["error"]["code"] == "deepspeed-fork"
    assert snapshot(environment) == before
    wheel(environment, tmp_path, "--op", "cpu_adam", "--install", "--deepspeed", "0.20.3")
    assert not (packages(environment) / "deepspeed/ours.py").exists()


def test_a_wheel_that_fails_a_check_is_neither_kept_nor_installed(environment, tmp_path):
    broken, before = source_in(tmp_path, "\nDeepSpeedCPUAdam.step = lambda self: None\n"), snapshot(environment)
    report = wheel(environment, tmp_path / "out", "--install", status=1, env=broken)
    assert (report["wheel"], failing(report)) == (None, {"numerics cpu_adam"})
    assert not list((tmp_path / "out").glob("*.whl"))
    assert snapshot(environment) == before


def test_an_interrupt_leaves_nothing_behind(environment, tmp_path):
    before, scratch = snapshot(environment), tmp_path / "scratch"
    scratch.mkdir()
    command = [*COMMAND, "wheel", "--python", environment, "--install", "-o", tmp_path, "--cache-dir", tmp_path]
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        assert any("compiling" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, list(scratch.glob("opbake-*"))) == (130, [])
    assert snapshot(environment) == before


def test_a_missing_compiler_is_named_before_anything_compiles(environment, tmp_path):
    error = wheel(environment, tmp_path, status=3, env={"CXX": "absent-g++"})["error"]
    assert (error["code"], "absent-g++" in error["message"]) == ("compiler-unusable", True)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed.")
def test_a_conda_environment(cpu_torch, tmp_path):
    """It has conda-forge's Python, and the same torch as the other tests."""
    prefix, version = tmp_path / "conda", packages(cpu_torch).parent.name.removeprefix("python")
    create = ["micromamba", "create", "--yes", "--quiet", "--root-prefix", tmp_path / "mamba", "--prefix", prefix]
    env = Settings.of_machine().host_environment()
    subprocess.run([*create, "--override-channels", "--channel=conda-forge", f"python={version}"], check=True, env=env)
    (prefix / f"lib/python{version}/site-packages/torch.pth").write_text(f"{packages(cpu_torch)}\n")
    assert wheel(prefix, tmp_path, "--op", "cpu_adam", "--install")["proof"]["cpu_adam"] == "computed"
    assert opbake("verify", "--python", prefix, "--op", "cpu_adam", "--require", "computed").status == 0


@needs_root
def test_cuda_13_with_no_toolkit_on_the_machine(cuda_torch, tmp_path):
    report = wheel_after(HIDE_TOOLKITS, "--python", cuda_torch, "--arch", "8.0", "-o", tmp_path)
    assert report["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert "sm_80" in checks(report)["device-code fused_adam"]["message"]
    assert "/toolkits/nvcc-13.0/" in (tmp_path / "build.log").read_text()


@needs_root
def test_debians_layout_with_a_config_for_zero_2_offload(cuda_torch, tmp_path):
    """The stand-in for Debian's package is NVIDIA's nvcc in that folder, with the headers and libraries in /usr."""
    math = packages(cuda_torch) / "nvidia/cu13"
    for folder in ("lib/nvidia-cuda-toolkit", "lib/x86_64-linux-gnu", "include"):
        (tmp_path / "usr" / folder).mkdir(parents=True)
    for part in ("bin", "nvvm"):
        shutil.copytree(CUDA_WHEELS / part, tmp_path / "usr/lib/nvidia-cuda-toolkit" / part)
    for headers in (math / "include", CUDA_WHEELS / "include", CUDA_WHEELS / "include/cccl"):
        shutil.copytree(headers, tmp_path / "usr/include", dirs_exist_ok=True)
    for name in ("cudart", "curand"):
        (tmp_path / f"usr/lib/x86_64-linux-gnu/lib{name}.so").symlink_to(next(math.glob(f"lib/lib{name}.so.*")))
    overlays = [
        f"mount -t overlay -o lowerdir={tmp_path}{each}:{each} debian {each}" for each in ("/usr/include", "/usr/lib")
    ]
    (tmp_path / "zero2.json").write_text(json.dumps(ZERO2_OFFLOAD))

    options = ("--config", tmp_path / "zero2.json", "--op", "fused_adam", "--arch", "8.0", "-o", tmp_path)
    report = wheel_after(HIDE_TOOLKITS + "\n".join(overlays), "--python", cuda_torch, *options)
    assert report["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert "nvcc 13.0 in /usr/lib/nvidia-cuda-toolkit" in (tmp_path / "build.log").read_text()
