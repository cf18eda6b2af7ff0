"""The pipelines' own commands, in order, with real engines and a real registry. GitHub and GitLab are not involved."""

# ruff: noqa: F811
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, git
from tests.support.images import debian
from tests.support.index import package_index, standin_wheel
from tests.support.pipelines import GitLabPipeline, github_job, gitlab_api, gitlab_definition, gitlab_remote
from tests.support.signing import cosign_key, is_signed  # noqa: F401
from tests.support.token_service import PASSWORD, USER

BRITTLE = {"pip": ["brittle", "six"], "checks": [{"name": "imports", "run": "python3 -c 'import brittle'"}]}


def run_job(workflow, job, folder, status=0, **variables):
    """Return what the job has put in $GITHUB_OUTPUT."""
    ran = github_job(f"workflows/{workflow}", job, folder, **variables)
    assert ran.status == status
    return ran.outputs


def base_in(registry, engine, monkeypatch):
    monkeypatch.setenv("OPBAKE_ENGINE", engine.name)
    monkeypatch.setenv("OPBAKE_PULL", "missing")
    registry.log_in(engine)
    base = f"{registry.host}/base:12"
    assert engine.push(debian(engine, "bookworm"), base).ok
    return base


@pytest.fixture
def publish_brittle(tmp_path, monkeypatch):
    """Release 1.0 of a made-up package. Calling the result releases 2.0, which cannot be imported."""
    wheels = tmp_path / "wheels"
    standin_wheel(wheels, "brittle", "1.0", files={"brittle.py": ""})
    monkeypatch.setenv("PIP_FIND_LINKS", f"{os.environ.get('PIP_FIND_LINKS', '')} {wheels}")
    return lambda: standin_wheel(wheels, "brittle", "2.0", files={"brittle.py": "raise ImportError('2.0 is broken')"})


@pytest.fixture
def mirror(tmp_path):
    """The variable that gives a bump a channel of torch with nothing new."""
    with package_index(tmp_path / "mirror") as index:
        standin_wheel(index.folder / "cpu", "torch", "2.13.0+cpu")
        yield {"OPBAKE_TORCH_MIRROR": index.url}


@pytest.fixture
def project(docker, registry, publish_brittle, tmp_path, monkeypatch):
    """`small` is locked, and `tuned` is not."""
    folder = tmp_path / "project"
    folder.mkdir()
    base = base_in(registry, docker, monkeypatch)
    cpu = {"accelerator": "cpu", "torch": "2.13.0", "base": base, "deepspeed": "0.20.2"}
    write_matrix(folder, small=cpu, tuned=cpu | {"env": {"NCCL_DEBUG": "INFO"}} | BRITTLE)
    (folder / ".gitignore").write_text("/dist/\n/evidence/\n")
    assert opbake("lock", "--target", "small", cwd=folder).status == 0
    locked = json.loads((folder / "locks/small").read_text())
    assert locked["bases"] == {base: registry.tags("base")["12"]}
    return folder


def test_gitlab_locks_releases_and_bisects(
    podman, registry, publish_brittle, mirror, cosign_key, tmp_path, monkeypatch
):
    project, base = tmp_path / "project", base_in(registry, podman, monkeypatch)
    project.mkdir()
    cpu = {"accelerator": "cpu", "torch": "2.13.0", "base": base, "deepspeed": "0.20.3"}
    write_matrix(project, gitlab=cpu | BRITTLE)
    git(project, "init", "--initial-branch=main")
    assert opbake("init", "--ci", "gitlab", cwd=project).status == 0
    assert opbake("lock", "--pull", "never", cwd=project).status == 0
    commit_all(project)
    remote, variables = gitlab_remote(project)
    repository = f"{registry.host}/release"
    variables |= {"RELEASE_REPOSITORY": repository, "BUMP_TOKEN": "token", "CI_PIPELINE_SOURCE": "push", **mirror}
    variables |= {"CI_REGISTRY": registry.host, "CI_REGISTRY_USER": USER, "CI_REGISTRY_PASSWORD": PASSWORD}
    # From here on, a job has only the login that it saves itself.
    (registry.folder / "auth.json").unlink()

    def pipeline(name, branch="main", **more):
        return GitLabPipeline(remote, branch, tmp_path / name, **variables, **more)

    def bump(name):
        scheduled = pipeline(name)
        assert (scheduled.run("opbake-bump").status, scheduled.run("opbake-propose").status) == (0, 0)
        request = {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "opbake/bump", "ACCELERATOR": "cpu"}
        request["CI_MERGE_REQUEST_DIFF_BASE_SHA"] = git(remote, "rev-parse", "main")
        merge_request = pipeline(f"{name}-request", "opbake/bump", **request)
        assert merge_request.run("opbake-select").outputs == {"IDS": "gitlab", "IDS_cpu": "gitlab"}
        return merge_request

    first = bump("first")
    assert json.loads(git(remote, "show", "opbake/bump:locks/gitlab"))["bases"] == {base: registry.tags("base")["12"]}
    assert first.run("opbake-build").status == 0
    (junit,) = first.artifacts("opbake-build").glob(gitlab_definition("opbake-build")["artifacts"]["reports"]["junit"])
    assert ElementTree.parse(junit).findall(".//testcase")
    git(remote, "branch", "--force", "main", "opbake/bump")

    with gitlab_api() as (_, api):
        release = pipeline("release", ACCELERATOR="cpu", SOAK="10s", SIGN=cosign_key, **api)
        for job in ("opbake-select-release", "opbake-upload", "opbake-device", "opbake-promote"):
            assert "gitlab" not in registry.tags("release")
            assert release.run(job).status == 0
    pushed = (release.artifacts("opbake-upload") / "dist/gitlab/pushed.txt").read_text().strip()
    assert pushed == f"{repository}@{registry.tags('release')['gitlab']}"
    assert is_signed(registry, cosign_key, pushed)

    publish_brittle()
    second = bump("second")
    assert second.run("opbake-build").status == 1
    assert "brittle==1.0" in (second.artifacts("opbake-build") / "dist/summary.md").read_text()


def test_a_bump_is_built_gated_and_released(docker, registry, project, publish_brittle, mirror, cosign_key):
    released = commit_all(project)
    assert run_job("release.yml", "select", project, SINCE="", ACCELERATORS="cpu")["ids"] == "small"
    run_job("bump.yml", "bump", project, **mirror)
    assert "| deepspeed | small | 0.20.2 |" in (project / "bump.md").read_text()
    assert "- tuned: " in (project / "bump.md").read_text()
    git(project, "commit", "--message=Bump")

    assert run_job("images.yml", "select", project, BASE=released)["ids"] == "small,tuned"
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

    run_job("release.yml", "promote", project, SELECTED=selected["ids"], SIGN=cosign_key)
    for name in ("small", "tuned"):
        report = json.loads((project / "dist" / name / "report.json").read_text())
        assert (report["lock"], registry.tags("release")[name]) == ("current", report["digest"])
        assert is_signed(registry, cosign_key, f"{repository}@{report['digest']}")
        installed = report["contents"]["python_packages"]
        pins = json.loads((project / "locks" / name).read_text())["packages"]
        in_image = {package: pin["version"] for package, pin in pins.items() if pin["layers"] != ["toolchain"]}
        assert in_image.items() <= installed.items()
        assert installed.keys() - in_image.keys() == {"deepspeed", "pip"}

    sbom = (project / "dist/tuned/sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert {"libc6", "six", "torch", "fused_adam"} <= {each["name"] for each in json.loads(sbom)["components"]}
    changes = opbake("diff", "dist/small/report.json", f"{repository}:tuned", "--json", cwd=project).json["changes"]
    assert {"NCCL_DEBUG", "brittle", "six"} <= {change["name"] for change in changes}

    publish_brittle()
    run_job("bump.yml", "bump", project, **mirror)
    git(project, "commit", "--message=Bump again")
    run_job("images.yml", "build", project, status=1, TARGET="tuned", BASE="HEAD~", REPOSITORY=repository)
    assert "brittle==1.0" in (project / "dist/tuned/bisect.md").read_text()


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
    assert opbake("lock", "--target", "small", cwd=project).status == 0
    assert opbake(*release, cwd=project).json["targets"][0]["error"]["code"] == "stale-prebuilt"
    assert registry.tags("release")["small"] == report["digest"]
