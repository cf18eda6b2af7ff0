"""The arm64 CUDA image is built and verified under QEMU, and released under one tag with the x86 one."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from opbake.host.engines.pulling import ensure_image
from opbake.host.registry import Repository
from opbake.model.choices import Pull
from opbake.model.platforms import AMD64, ARM64
from opbake.model.references import Reference
from tests.support.broken import PACKAGES
from tests.support.cli import checks, failing, opbake, write_matrix
from tests.support.compilers import cpu_library
from tests.support.emulation import emulating, qemu_7, qemu_10
from tests.support.images import ONLINE, debian
from tests.support.registry import running_registry
from tests.support.releases import index_of

ROOT = Path(__file__).parents[2]
TARGET = {"accelerator": "cuda", "torch": "2.14.1", "archs": ["9.0"], "platform": [str(AMD64), str(ARM64)]}
ADAM = f"{PACKAGES}/deepspeed/ops/adam/{{}}_adam_op.cpython-311-aarch64-linux-gnu.so"
BOOTSTRAP = """
from opbake.host.engines import pick_engine
from opbake.model.platforms import ARM64
from tests.support.images import ONLINE, debian
print(debian(pick_engine(), "bookworm", ARM64))
"""
# It runs inside the arm64 image, where opbake takes the machine for a native one.
ON_ARM64 = f"""
COPY opbake /src
{ONLINE} sh /opt/opbake/guest/steps/system.sh compiler apt:ccache && /usr/bin/python3.11 -m venv /host \\
    && /host/bin/pip install --quiet --no-compile /src
{ONLINE} mkdir /project && cd /project && /host/bin/opbake init && /host/bin/opbake list --json > /list.json \\
    && /host/bin/opbake wheel --python /opt/opbake/venv --op cpu_adam --arch 9.0 --json > /wheel.json \\
    && (/host/bin/opbake doctor --json > /doctor.json || true)
"""
BUILD = """
import sys
from pathlib import Path
from opbake.host.engines import pick_engine
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.model.platforms import ARM64
with mounted_secrets(Settings.of_machine()) as secrets:
    print(pick_engine().build(Path(), secrets, lambda line: print(line, file=sys.stderr), platform=ARM64).id)
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with emulating(qemu_10(), tmp_path_factory.mktemp("qemu")) as running:
        yield running


@pytest.fixture(scope="module")
def registry(podman, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, running_registry(tmp_path_factory.mktemp("registry"), patch) as running:
        running.log_in(podman)
        yield running


@pytest.fixture(scope="module")
def base(machine, podman, registry):
    """Debian for both platforms under one tag, as Docker Hub has it."""
    name, repository = f"{registry.host}/base", Repository(Reference(registry.host, "base"), to_push=True)
    assert podman.push(debian(podman, "bookworm"), f"{name}:amd64").ok
    bootstrapped = machine.run(sys.executable, "-c", BOOTSTRAP, cwd=ROOT).stdout.strip()
    assert machine.run("podman", "push", "--tls-verify=false", bootstrapped, f"{name}:arm64").status == 0
    repository.set_tag("12", index_of(amd64=repository.manifest("amd64"), arm64=repository.manifest("arm64")))
    return f"{name}:12"


@dataclass
class Project:
    folder: Path
    machine: object

    def lock(self, name, **keys):
        write_matrix(self.folder, **{f"full-{name}": TARGET | keys})
        assert opbake("lock", "--pull=missing", cwd=self.folder).status == 0

    def build_arm64(self, *options):
        options = ("--platform=linux/arm64", "--locked", "--pull=missing", "--json", *options)
        ran = self.machine.opbake("build", *options, cwd=self.folder)
        assert ran.status == 0, ran.stdout
        (report,) = ran.json["targets"]
        return report


@pytest.fixture(scope="module")
def project(machine, base, tmp_path_factory):
    locked = Project(tmp_path_factory.mktemp("project"), machine)
    locked.lock("both", base=base)
    return locked


@pytest.fixture(scope="module")
def built(project):
    return project.build_arm64()


def test_it_is_built_verified_and_tagged_under_emulation(machine, built):
    assert built["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert (built["platform"], built["emulated"], checks(built)["platform"]["status"]) == ("linux/arm64", True, "warn")
    assert "sm_90" in built["contents"]["ops"]["fused_adam"]
    inspected = machine.run("podman", "image", "inspect", "--format={{.Architecture}}", built["image"])
    assert (built["image"], inspected.stdout.strip()) == ("localhost/opbake:full-both-arm64", "arm64")


def test_the_cpu_image_is_built_and_trains(machine, base, tmp_path):
    # This torch is on PyPI, where its arm64 wheel has no CUDA.
    write_matrix(tmp_path, train={"accelerator": "cpu", "torch": "2.10.0", "platform": str(ARM64), "base": base})
    assert opbake("lock", "--pull=missing", cwd=tmp_path).status == 0
    report = Project(tmp_path, machine).build_arm64("--soak=10s")
    assert (report["proof"]["cpu_adam"], checks(report)["soak"]["status"]) == ("computed", "pass")


def test_sve_passes_for_grace_and_fails_under_the_default(machine, base, built, tmp_path):
    grace = Project(tmp_path, machine)
    grace.lock("grace", base=base, platform=str(ARM64), cpu_baseline="grace", ops=["cpu_adam"])
    with_sve = grace.build_arm64()
    assert (with_sve["proof"], checks(with_sve)["cpu-baseline cpu_adam"]["status"]) == (
        {"cpu_adam": "computed"},
        "pass",
    )

    context = tmp_path / "context"
    context.mkdir()
    cpu_library(context, machine="x86_64")
    cpu_adam, fused_adam = ADAM.format("cpu"), ADAM.format("fused")
    steps = f"COPY --from={with_sve['image']} {cpu_adam} {cpu_adam}\nCOPY cpu.so {fused_adam}"
    report = machine.opbake("verify", machine.derive(context, built["image"], steps), "--json").json
    assert failing(report) == {"cpu-baseline cpu_adam", "prebuilt fused_adam", "device-code fused_adam"}
    assert "SVE" in checks(report)["cpu-baseline cpu_adam"]["message"]
    assert "is for x86-64" in checks(report)["prebuilt fused_adam"]["message"]


def test_each_engine_pulls_the_right_image_of_the_release(machine, podman, docker, registry, project):
    repository, folder = f"{registry.host}/team", project.folder
    name, push = f"{repository}:full-both", ("--push", repository)
    ran = opbake("build", "--engine=podman", "--locked", "--pull=missing", *push, "--json", cwd=folder)
    assert (ran.status, "Left out: full-both-arm64" in ran.stderr) == (0, True), ran.stderr
    assert "full-both" not in registry.tags("team")
    ids = {AMD64: ran.json["targets"][0]["image_id"], ARM64: project.build_arm64(*push)["image_id"]}
    assert opbake("promote", "dist", "--expect=full-both,full-both-arm64", cwd=folder).status == 0

    assert ensure_image(name, podman, Pull.ALWAYS).id == ids[AMD64]
    pulled = machine.run("podman", "pull", "--quiet", "--tls-verify=false", "--platform=linux/arm64", name)
    assert f"sha256:{pulled.stdout.strip()}" == ids[ARM64]
    registry.log_in(docker)
    for platform, expected in ((None, ids[AMD64]), (ARM64, ids[ARM64])):
        assert ensure_image(name, docker, Pull.ALWAYS, platform=platform).id == expected
        subprocess.run(["docker", "rmi", name], check=True, capture_output=True)

    changes = opbake("diff", "dist/full-both", "dist/full-both-arm64", "--json", cwd=folder).json["changes"]
    assert (changes[0]["kind"], changes[0]["after"]) == ("platform", "linux/arm64")


def test_init_wheel_and_doctor_work_on_arm64(machine, built, tmp_path):
    shutil.copytree(ROOT / "builder/opbake", tmp_path / "opbake/builder/opbake", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "opbake")
    (tmp_path / "Containerfile").write_text(f"FROM {built['image']}\nUSER 0\n{ON_ARM64}")
    image = machine.run(sys.executable, "-c", BUILD, cwd=tmp_path).stdout.strip()

    def answer(name):
        return json.loads(machine.run("podman", "run", "--rm", "--network=none", image, "cat", f"/{name}.json").stdout)

    assert {row["id"]: row["platform"] for row in answer("list")["targets"]} == dict.fromkeys(
        ("cuda", "cpu"), str(ARM64)
    )
    wheel = answer("wheel")
    assert (wheel["proof"], wheel["target"]["cpu_baseline"]) == ({"cpu_adam": "computed"}, "armv8-a")
    assert wheel["wheel"].endswith("linux_aarch64.whl")
    assert (checks(answer("doctor"))["torch"]["status"], bool(answer("doctor")["wheel_command"])) == ("pass", True)


@pytest.mark.parametrize(("qemu", "code"), [(qemu_7, "emulator-crashed"), (str, "no-emulation")])
def test_a_bad_emulator_or_none_is_not_the_images_fault(built, tmp_path, qemu, code):
    with emulating(qemu(), tmp_path) as machine:
        ran = machine.opbake("verify", built["image"], "--json")
    assert (ran.status, ran.json["error"]["code"]) == (3, code)


def test_nor_is_a_crash_of_the_emulator_in_a_build(base, built, tmp_path):
    with emulating(qemu_7(), tmp_path) as machine:
        Project(tmp_path, machine).lock("crash", base=base, ops=["utils"])
        ran = machine.opbake("build", "--platform=linux/arm64", "--pull=missing", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["targets"][0]["error"]["code"]) == (3, "emulator-crashed")


def test_a_card_is_refused_at_once(machine, project):
    ran = machine.opbake("build", "--platform=linux/arm64", "--device", "--json", cwd=project.folder)
    assert (ran.status, ran.json["error"]["code"]) == (3, "no-device")


def test_opbakes_own_dependencies_have_arm64_wheels():
    options = ["--all-extras", "--only-binary=:all:", "--python-platform=aarch64-manylinux_2_28", "--quiet"]
    assert subprocess.run([find_uv_bin(), "pip", "compile", ROOT / "pyproject.toml", *options]).returncode == 0
