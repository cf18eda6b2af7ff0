"""The CUDA and CPU images, built for real."""

import io
import subprocess
import zipfile
from pathlib import Path

import pytest

from opbake.guest.probe.elf import spans
from opbake.host.engines import Sandbox
from opbake.model.ops import OPS, why_unavailable
from tests.support.builds import CPU, CUDA, build, verify
from tests.support.cli import checks, opbake, write_matrix
from tests.support.compilers import CUDA_WHEELS
from tests.support.images import shell

TRAINING_SET = ["fused_adam", "fused_lion", "fused_lamb", "cpu_adam", "cpu_lion", "cpu_adagrad", "async_io"]
PRINT_OPS = """
from deepspeed.ops.op_builder.all_ops import ALL_OPS
for name, builder in ALL_OPS.items(): print("op", name, builder.BUILD_VAR)
"""


def library_in(report, name):
    with zipfile.ZipFile(report["dist"] / report["wheel"]) as wheel:
        return wheel.read(next(path for path in wheel.namelist() if f"/{name}_op." in path))


def test_cuda_is_proved_as_far_as_it_can_be_without_a_card(builder, cuda):
    assert cuda["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert {title for title, check in checks(cuda).items() if check["status"] != "pass"} == {"numerics fused_adam"}
    assert builder.inspect(cuda["image"]).id == cuda["digest"]


def test_cuobjdump_agrees_about_the_saved_wheel(cuda, tmp_path):
    (tmp_path / "op.so").write_bytes(library_in(cuda, "fused_adam"))
    command = [CUDA_WHEELS / "bin/cuobjdump", "--list-elf", "--list-ptx", tmp_path / "op.so"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert sorted(".".join(line.split(".")[-2:]) for line in listed) == ["sm_80.cubin", "sm_90.cubin", "sm_90.ptx"]
    assert not spans(io.BytesIO(library_in(cuda, "cpu_adam")), b".debug_info")


def test_the_final_image_is_unprivileged_and_has_only_tritons_compiler(builder, cuda):
    found = "for each in c++ gcc nvcc; do command -v $each || true; done; find /opt -name nvcc"
    assert shell(builder, cuda["image"], found) == "/usr/bin/gcc"
    sizes = {layer["step"]: layer["size_bytes"] for layer in cuda["contents"]["layers"]}
    assert sizes["system.sh runtime-compiler"] <= 363e6
    assert max(sizes.values()) <= 2e9
    user = subprocess.run(
        [builder.name, "inspect", "--format={{.Config.User}}", cuda["image"]], capture_output=True, text=True
    )
    assert user.stdout.strip() == "10001:10001"
    env = builder.inspect(cuda["image"]).env
    assert env["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility"
    assert env["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
    assert env["PATH"].endswith(":/usr/local/nvidia/bin")


def test_without_a_compiler_torchs_triton_ops_are_switched_off(builder, tmp_path):
    report = build(builder, tmp_path, "cuda-no-compiler", CUDA | {"compiler": False})
    assert checks(report)["runtime-jit"]["status"] == "warn"
    assert shell(builder, report["image"], "command -v gcc || echo $TORCH_DISABLE_NATIVE_JIT") == "1"


@pytest.mark.parametrize("accelerator", ["cuda", "cpu"])
def test_the_table_of_ops_is_deepspeeds_own(builder, accelerator, request):
    printed = shell(builder, request.getfixturevalue(accelerator)["image"], f"python3 -c '{PRINT_OPS}'")
    real = dict(line.split()[1:] for line in printed.splitlines() if line.startswith("op "))
    buildable = {op.name: op.variable for op in OPS.values() if not why_unavailable(op, accelerator, None)}
    assert buildable == {name: variable for name, variable in real.items() if not OPS[name].refused}


def test_every_cpu_op_computes(cpu):
    assert cpu["proof"] == dict.fromkeys(["fused_adam", "cpu_adam", "deepspeed_shm_comm"], "computed")


def test_a_proof_is_reused_only_for_the_same_image_and_checks(builder, cpu, tmp_path):
    first = build(builder, tmp_path, "cpu-again", CPU)
    second = build(builder, tmp_path, "cpu-again", CPU)
    assert (first["reused"], second["reused"]) == (False, True)
    assert [second[key] for key in ("digest", "checks", "log")] == [first[key] for key in ("digest", "checks", "log")]

    builder.tag(cpu["digest"], first["image"])
    assert not build(builder, tmp_path, "cpu-again", CPU)["reused"]
    stricter = opbake("build", "--engine", builder.name, "--require", "computed", "--json", cwd=tmp_path)
    assert not stricter.json["targets"][0]["reused"]


def test_a_failed_check_leaves_the_last_good_tag(builder, cpu, tmp_path):
    report = build(builder, tmp_path, "cpu", CPU | {"env": {"PYTHONHOME": "/nowhere"}}, status=1)
    assert report["error"]["code"] == "check-failed"
    assert builder.inspect(cpu["image"]).id == cpu["digest"] != report["digest"]


def test_extras_arrive(builder, cpu, tmp_path):
    extras = {"pip": ["six>=1.16"], "system": ["less"], "env": {"A": "$HOME"}, "labels": {"team": 'a "b"'}}
    report = build(builder, tmp_path, "cpu-extras", CPU | extras)
    assert shell(builder, report["image"], 'python3 -c "import six"; command -v less; echo "$A"').split() == [
        "/usr/bin/less",
        "$HOME",
    ]
    assert builder.inspect(report["image"]).labels["team"] == 'a "b"'


@pytest.mark.parametrize(
    ("extras", "told"),
    [({"pip": ["xformers==0.0.28.post3"]}, "torch==2.5.1"), ({"system": ["no-such-package"]}, "no-such-package")],
)
def test_a_bad_extra_is_named(builder, cpu, tmp_path, extras, told):
    assert told in build(builder, tmp_path, "cpu-bad-extra", CPU | extras, status=1)["error"]["message"]


def test_the_training_set_builds_on_cuda(builder, tmp_path):
    report = build(builder, tmp_path, "cuda-training", CUDA | {"ops": TRAINING_SET})
    on_host = [op for op in [*TRAINING_SET, "pin_memory"] if not op.startswith("fused")]
    assert report["proof"] == dict.fromkeys(TRAINING_SET, "loaded") | dict.fromkeys(on_host, "computed")


def test_docker_builds_and_verifies_too(docker, tmp_path):
    report = build(docker, tmp_path, "cpu-docker", CPU)
    assert set(report["proof"].values()) == {"computed"}
    assert verify(docker, report["image"])["ok"]
    assert docker.run(report["image"], ["deepspeed", "--help"], Sandbox.STRICT).ok


def test_a_gate_stands_before_the_tag(builder, cpu, cuda, tmp_path):
    def gated(target, *options):
        write_matrix(tmp_path, **{"full-gated": target})
        ran = opbake("build", "--engine", builder.name, "--json", *options, cwd=tmp_path)
        return ran.status, ran.json["targets"][0]

    status, soaked = gated(CPU, "--soak", "10s")
    assert (status, soaked["proof"]["fused_adam"]) == (0, "soaked")
    if not Path("/dev/nvidiactl").exists():
        status, refused = gated(CUDA, "--device")
        assert (status, refused["error"]["code"]) == (3, "no-device")
        assert builder.inspect(soaked["image"]).id == soaked["image_id"]


def test_diff_puts_torch_first_and_reads_archs_from_the_binaries(builder, cpu, cuda):
    changes = opbake("diff", cpu["image"], cuda["dist"], "--engine", builder.name, "--json").json["changes"]
    assert changes[0] == {"kind": "torch", "name": "torch", "before": "2.13.0+cpu", "after": "2.14.1"}
    assert {"kind": "archs", "name": "fused_adam", "before": None, "after": "compute_90 sm_80 sm_90"} in changes
    assert any(each["kind"] == "collectives" and "nccl" in each["name"] for each in changes)
