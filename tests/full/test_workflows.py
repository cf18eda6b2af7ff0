"""The workflows' own opbake commands, in order, with Docker and a real registry. GitHub itself is not involved."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from ruamel.yaml import YAML

from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all
from tests.support.images import debian
from tests.support.index import package_index, standin_wheel

WORKFLOWS = Path(__file__).parents[2] / ".github/workflows"


def run_job(workflow, job, folder, status=0, **variables):
    """Runs the steps that call opbake or read its files. Returns what they put in $GITHUB_OUTPUT."""
    output = folder.parent / "output"
    output.write_text("")
    env = os.environ | {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(folder.parent / "summary")}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", **variables}
    steps = YAML(typ="safe").load(WORKFLOWS / workflow)["jobs"][job]["steps"]
    scripts = [run for step in steps if (run := step.get("run", "")).startswith("opbake ") or "pushed.txt" in run]
    assert scripts
    assert subprocess.run(["bash", "-ec", "\n".join(scripts)], cwd=folder, env=env).returncode == status
    return dict(line.split("=", 1) for line in output.read_text().splitlines())


@pytest.fixture
def project(docker, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("OPBAKE_ENGINE", "docker")
    monkeypatch.setenv("OPBAKE_PULL", "missing")
    registry.log_in(docker)
    assert docker.push(debian(docker, "bookworm"), f"{registry.host}/base:12").ok
    folder = tmp_path / "project"
    folder.mkdir()
    cpu = {"accelerator": "cpu", "torch": "2.13.0", "base": f"{registry.host}/base:12", "deepspeed": "0.20.2"}
    write_matrix(folder, small=cpu, tuned=cpu | {"env": {"NCCL_DEBUG": "INFO"}, "pip": ["six"]})
    assert opbake("lock", cwd=folder).status == 0
    locked = json.loads((folder / "locks/small").read_text())
    assert locked["bases"] == {cpu["base"]: registry.tags("base")["12"]}
    return folder


def test_a_bump_is_built_gated_and_released(docker, registry, project, tmp_path):
    released = commit_all(project)
    with package_index(tmp_path / "mirror") as mirror:
        standin_wheel(mirror.folder / "cpu", "torch", "2.13.0+cpu")
        run_job("bump.yml", "bump", project, OPBAKE_TORCH_MIRROR=mirror.url)
    assert "| deepspeed | small | 0.20.2 |" in (project / "bump.md").read_text()
    commit_all(project)

    assert run_job("images.yml", "select", project, SINCE=released)["ids"] == "small,tuned"
    run_job("images.yml", "build", project, TARGET="small")
    assert "| small | computed |" in (project.parent / "summary").read_text()

    selected = run_job("release.yml", "select", project, SINCE=released, ACCELERATORS="cpu")
    repository = f"{registry.host}/release"
    for job in json.loads(selected["matrix"])["include"]:
        if (project / "evidence").exists():
            run_job("release.yml", "promote", project, status=1, SELECTED=selected["ids"])
        pushed = run_job("release.yml", "build", project, TARGET=job["id"], REPOSITORY=repository)
        assert (pushed["name"], pushed["digest"] in registry.tags("release").values()) == (repository, True)
        shutil.copytree(project / "dist" / job["id"], project / "evidence" / f"evidence-{job['id']}")
    runner = project.parent / "device"
    shutil.copytree(project / "dist/small", runner / "evidence")
    run_job("release.yml", "device", runner, SOAK="10s")
    assert not {"small", "tuned"} & registry.tags("release").keys()

    run_job("release.yml", "promote", project, SELECTED=selected["ids"])
    for name in ("small", "tuned"):
        report = json.loads((project / "dist" / name / "report.json").read_text())
        assert (report["lock"], registry.tags("release")[name]) == ("current", report["digest"])
        installed = report["contents"]["python_packages"]
        pins = json.loads((project / "locks" / name).read_text())["packages"]
        in_image = {package: pin["version"] for package, pin in pins.items() if pin["layers"] != ["toolchain"]}
        assert in_image.items() <= installed.items()
        assert installed.keys() - in_image.keys() == {"deepspeed", "pip"}

    sbom = (project / "dist/tuned/sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert {"libc6", "six", "torch", "fused_adam"} <= {each["name"] for each in json.loads(sbom)["components"]}
    changes = opbake("diff", "dist/small/report.json", f"{repository}:tuned", "--json", cwd=project).json["changes"]
    assert [each["name"] for each in changes[:2]] == ["NCCL_DEBUG", "six"]


def test_bake_builds_and_opbake_verifies_and_releases(docker, registry, project):
    assert opbake("render", "-o", "out", "--locked", "--target", "small", cwd=project).status == 0
    settings, staging = Settings.of_machine(), f"{registry.host}/staging"
    small = load_matrix(project / "matrix.yaml").targets[0]
    wheelhouse.stage(wheelhouse.usable_files(small, settings.wheel_folders), project / "out/small")
    buildx = ["docker-buildx"] if shutil.which("docker-buildx") else ["docker", "buildx"]
    with mounted_secrets(settings) as secrets:
        options = ["--allow=network.host"]
        for name, path in secrets.items():
            options += [f"--allow=fs.read={path}", f"--set=*.secrets+=id={name},src={path}"]
        env = os.environ | {"STAGING": staging, "NETWORK": "host"}
        subprocess.run([*buildx, "bake", "--push", *options], cwd=project / "out", env=env, check=True)

    release = ["build", "--target", "small", "--prebuilt", staging, "--push", f"{registry.host}/release", "--json"]
    (report,) = opbake(*release, cwd=project).json["targets"]
    assert set(report["proof"].values()) == {"computed"}
    assert registry.tags("release")["small"] == report["digest"] == registry.tags("staging")["small"]

    matrix = project / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("0.20.2", "0.20.3"))
    assert opbake(*release, cwd=project).json["error"]["code"] == "stale-lock"
    assert opbake("lock", cwd=project).status == 0
    assert opbake(*release, cwd=project).json["targets"][0]["error"]["code"] == "stale-prebuilt"
    assert registry.tags("release")["small"] == report["digest"]
