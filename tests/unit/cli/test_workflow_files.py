"""The pipelines' files, and those of their scripts that need no image. `gh`, `docker` and `grype` are stand-ins."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from opbake.cli.starter import starter_matrix
from opbake.model.accelerators import ACCELERATORS
from opbake.model.platforms import AMD64, ARM64
from tests.support.cli import opbake
from tests.support.git import commit_all, git, write_files
from tests.support.pinned import PINNED
from tests.support.pipelines import (
    GITLAB,
    ROOT,
    GitLabPipeline,
    github_job,
    gitlab_api,
    gitlab_definition,
    gitlab_remote,
    load,
    stand_in_program,
)

GITLAB_JOBS = [name for name in load(GITLAB) if not name.startswith(".")]


def fits(schema, *files):
    return not subprocess.run(
        [sys.executable, "-m", "check_jsonschema", f"--builtin-schema={schema}", *files]
    ).returncode


@pytest.fixture
def project(tmp_path):
    """The starter's targets for x86, of which only `cpu` and `cuda` have locks."""
    folder = tmp_path / "project"
    (folder / "locks").mkdir(parents=True)
    (folder / "matrix.yaml").write_bytes(starter_matrix("project", (), [AMD64]))
    for name in ("cpu", "cuda"):
        shutil.copy(PINNED / "locks" / name, folder / "locks")
    (folder / ".gitignore").write_text("/dist/\n")
    git(folder, "init", "--initial-branch=main")
    commit_all(folder)
    return folder


def test_githubs_files_fit_its_schemas():
    assert fits("vendor.github-workflows", *ROOT.glob(".github/workflows/*.yml"))
    assert fits("vendor.github-actions", *ROOT.glob(".github/actions/*/action.yml"))


def test_gitlabs_file_fits_its_schema_and_a_misspelt_one_does_not(tmp_path):
    opbake("init", "--ci", "gitlab", cwd=tmp_path)
    file = tmp_path / ".gitlab-ci.yml"
    assert fits("vendor.gitlab-ci", file)
    file.write_text(file.read_text().replace("when: always", "when: allways"))
    assert not fits("vendor.gitlab-ci", file)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed.")
@pytest.mark.parametrize("name", GITLAB_JOBS)
def test_gitlabs_scripts_pass_shellcheck(name):
    job = gitlab_definition(name)
    script = "\n".join(job["before_script"] + job["script"])
    # SC2153 takes GitLab's variable IDS for a misspelling of `ids`, and SC2016 takes Markdown's fences for commands.
    command = ["shellcheck", "--shell=bash", "--exclude=SC2153,SC2016", "-"]
    assert subprocess.run(command, input=script, text=True).returncode == 0


def test_gitlab_has_a_job_for_every_accelerator():
    device = gitlab_definition("opbake-device")
    assert set(device["parallel"]["matrix"][0]["ACCELERATOR"]) == set(ACCELERATORS)
    assert set(re.findall(r'\$ACCELERATOR == "(\w+)"', str(device["rules"]))) == set(ACCELERATORS)


@pytest.mark.parametrize("workflow", ["images", "release"])
def test_github_stops_a_build_before_its_job_and_then_saves_the_cache_that_it_restores(workflow):
    job = load(ROOT / f".github/workflows/{workflow}.yml")["jobs"]["build"]
    minutes = int(re.search(r"timeout (\d+)m opbake build", str(job["steps"]))[1])
    assert 300 <= minutes <= job["timeout-minutes"] - 20
    restore = load(ROOT / ".github/actions/set-up/action.yml")["runs"]["steps"][3]["with"]
    save = next(step for step in job["steps"] if step.get("with", {}).get("path") == restore["path"])
    assert (save["if"], save["with"]["key"]) == ("always()", restore["key"].replace("inputs.builds", "matrix.id"))
    # A key cannot be written twice, and a job that is run again keeps its run's id.
    assert "run_attempt" in restore["key"]


@pytest.mark.parametrize(("status", "bisects"), [(0, False), (1, True), (3, False), (124, False)])
def test_github_bisects_only_an_image_that_failed(project, status, bisects):
    stand_in_program(project, "opbake", f'mkdir -p dist/cpu; echo "$@"; [ "$1" != build ] || exit {status}')
    job = github_job("workflows/images.yml", "build", project, TARGET="cpu", BASE="main", REPOSITORY="")
    assert (bool(job.status), "Run this job again" in job.log) == (bool(status), status == 124)
    assert (project / "dist/cpu/bisect.md").exists() == bisects


def test_gitlab_stops_a_build_before_its_job_times_out(project, tmp_path):
    stand_in_program(project, "opbake", "case $1 in list) echo IDS_cpu=cpu ;; build) exec sleep 600 ;; esac")
    pipeline = GitLabPipeline(project, "main", tmp_path, CI_MERGE_REQUEST_SOURCE_BRANCH_NAME="opbake/bump")
    pipeline.run("opbake-select")
    job = pipeline.run("opbake-build", ACCELERATOR="cpu", CI_JOB_TIMEOUT="2")
    assert (job.status, job.log.count("Out of time")) == (1, 1)
    assert gitlab_definition("opbake-build")["cache"]["when"] == "always"
    assert pipeline.run("opbake-build", ACCELERATOR="cuda").log == "No cuda target is selected.\n"


def test_a_release_on_github_leaves_out_a_target_with_no_lock_and_says_so(project):
    job = github_job("workflows/release.yml", "select", project, without="gh run|--accel", SINCE="")
    assert (job.status, job.outputs["ids"]) == (0, "cuda,cpu")
    assert re.findall(r"^::warning::(\w+) is left out", job.log, re.MULTILINE) == ["rocm", "gaudi"]
    job = github_job("workflows/release.yml", "select", project, without="gh run|--accel", SINCE="", TARGETS="cpu,rocm")
    assert job.outputs["ids"] == "cpu"


def test_a_release_on_gitlab_takes_what_changed_or_weekly_everything(project, tmp_path):
    with gitlab_api() as (released, api):
        released.append(git(project, "rev-parse", "HEAD"))
        shutil.copy(PINNED / "locks/gaudi", project / "locks")
        commit_all(project)
        pipeline = GitLabPipeline(project, "main", tmp_path, **api)
        job = pipeline.run("opbake-select-release", CI_PIPELINE_SOURCE="push")
        assert (job.outputs, "rocm is left out" in job.log) == ({"IDS": "gaudi", "IDS_gaudi": "gaudi"}, True)
        assert pipeline.run("opbake-select-release", CI_PIPELINE_SOURCE="schedule").outputs["IDS"] == "cuda,gaudi,cpu"


def test_arm64_targets_go_to_arm64_runners(project, tmp_path):
    (project / "matrix.yaml").write_bytes(starter_matrix("project", ["cuda"], [AMD64, ARM64]))
    shutil.copy(project / "locks/cuda", project / "locks/cuda-arm64")
    commit_all(project)
    job = github_job("workflows/release.yml", "select", project, without="gh run|--accel", SINCE="")
    assert [row["platform"] for row in json.loads(job.outputs["matrix"])["include"]] == ["linux/amd64", "linux/arm64"]

    pipeline = GitLabPipeline(project, "main", tmp_path, CI_PIPELINE_SOURCE="schedule", RELEASE_REPOSITORY="a.b/c")
    job = pipeline.run("opbake-select-release")
    assert (job.status, "ARM64_RUNNER" in job.log) == (1, True)
    assert pipeline.run("opbake-select-release", ARM64_RUNNER="grace").status == 0
    stand_in_program(project, "opbake", 'echo "$@"')
    for name, target in (("opbake-upload", "cuda"), ("opbake-upload-arm64", "cuda-arm64")):
        assert f"build --target {target} --locked" in pipeline.run(name, ACCELERATOR="cuda").log
    assert gitlab_definition("opbake-upload-arm64")["tags"] == ["$ARM64_RUNNER"]


def test_gitlab_records_no_release_that_leaves_another_pipelines_image_in_place(project, tmp_path):
    with gitlab_api() as (released, api):
        released.append(git(project, "rev-parse", "HEAD"))
        (project / "locks/cpu").unlink()
        undone = commit_all(project)
        git(project, "revert", "--no-edit", "HEAD")
        pipeline = GitLabPipeline(project, "main", tmp_path, CI_PIPELINE_SOURCE="push", **api)
        assert pipeline.run("opbake-select-release").outputs == {"IDS": ""}
        pipeline.run("opbake-upload", ACCELERATOR="cpu")
        assert pipeline.run("opbake-promote").status == 0
        released.append(undone)
        assert pipeline.run("opbake-promote").status != 0


@pytest.mark.parametrize(
    ("repository", "password", "sent"),
    [
        ("ghcr.io/acme/train", "", "ghcr.io token\n"),
        ("quay.io/a/b", "secret", "quay.io secret\n"),
        ("quay.io/a/b", "", ""),
    ],
)
def test_githubs_token_goes_only_to_its_own_registry(project, repository, password, sent):
    stand_in_program(project, "docker", 'echo "${@: -1} $(cat)" >> sent')
    (project / "sent").touch()
    variables = {"REPOSITORY": repository, "PASSWORD": password, "TOKEN": "token"}
    assert github_job("actions/log-in/action.yml", None, project, without="", **variables).status == 0
    assert (project / "sent").read_text() == sent


@pytest.mark.parametrize(
    ("variables", "login"),
    [
        ({"CI_REGISTRY": "registry.invalid"}, "job:token"),
        ({"CI_REGISTRY": "gitlab.invalid"}, ""),
        ({"REGISTRY_USER": "me", "REGISTRY_PASSWORD": 'a"b $c'}, 'me:a"b $c'),
        ({"AWS_ROLE": "role", "AWS_ID_TOKEN": "jwt", "REGISTRY_PASSWORD": "old"}, "AWS:role jwt"),
    ],
)
def test_gitlab_chooses_the_login_and_leaves_none_behind(project, tmp_path, variables, login):
    stand_in_program(project, "uvx", 'echo "$AWS_ROLE_ARN $(cat "$AWS_WEB_IDENTITY_TOKEN_FILE")"')
    shown = """grep -Po '"registry.invalid": {"auth": "\\K[^"]*' "$REGISTRY_AUTH_FILE" 2> /dev/null | base64 -d"""
    stand_in_program(project, "opbake", f'[ "$1" != build ] || {shown}')
    (tmp_path / "tmp").mkdir()
    common = {"CI_REGISTRY_USER": "job", "CI_REGISTRY_PASSWORD": "token", "TMPDIR": tmp_path / "tmp"}
    pipeline = GitLabPipeline(project, "main", tmp_path, RELEASE_REPOSITORY="registry.invalid/a", **common, **variables)
    pipeline.run("opbake-select-release")
    assert pipeline.run("opbake-upload", ACCELERATOR="cpu", IDS_cpu="cpu").log == login
    assert list((tmp_path / "tmp").iterdir()) == []


# It makes a lock, fails on another, and then moves nothing.
LOCKING = """
if [ "$1" = lock ]; then
    echo new > locks/rocm; echo "$PWD/locks/rocm: 80 pins"; echo "locks/cpu: no pin changed"; exit 3
fi
echo "No pin can move."
"""


def test_a_bump_on_github_proposes_a_new_lock_and_shows_its_build_as_pending(project, tmp_path):
    stand_in_program(project, "opbake", LOCKING)
    stand_in_program(project, "gh", f'echo "$*" >> {tmp_path}/calls')
    remote, _ = gitlab_remote(project)
    assert github_job("workflows/bump.yml", "bump", project).status == 3
    for name in ("bump.md", "bump.patch"):
        shutil.move(project / name, tmp_path)
    git(tmp_path, "clone", remote, "second")
    assert github_job("workflows/bump.yml", "propose", tmp_path / "second", BRANCH="opbake/bump").status == 0
    assert git(remote, "diff", "--name-only", "main", "opbake/bump") == "locks/rocm"
    assert (tmp_path / "bump.md").read_text().startswith("No pin can move.\n\n## Locked first\n\n- rocm: 80 pins\n\n[")
    calls = (tmp_path / "calls").read_text()
    assert f"statuses/{git(remote, 'rev-parse', 'opbake/bump')} -f context=Images -f state=pending" in calls


def test_a_bump_on_gitlab_opens_one_merge_request(project, tmp_path):
    stand_in_program(project, "opbake", LOCKING)
    remote, variables = gitlab_remote(project)
    pipeline = GitLabPipeline(remote, "main", tmp_path, **variables)
    assert pipeline.run("opbake-bump").status == 3
    assert "write_repository" in pipeline.run("opbake-propose").log
    assert pipeline.run("opbake-propose", BUMP_TOKEN="token").status == 0
    assert git(remote, "diff", "--name-only", "main", "opbake/bump") == "locks/rocm"
    options = (remote / "options").read_text()
    assert "=merge_request.create\n" in options
    assert r"description=No pin can move.\n\n## Locked first\n\n- rocm: 80 pins\n" in options
    (remote / "options").unlink()
    assert (pipeline.run("opbake-propose", BUMP_TOKEN="token").status, (remote / "options").exists()) == (0, False)


@pytest.mark.parametrize("folder", ["evidence", "evidence/evidence-cpu"])
def test_a_bumps_reviewer_gets_a_status_and_the_culprit(project, folder):
    stand_in_program(project, "gh", 'echo "$*"; [ "$1" = api ] || cat')
    write_files(project, {f"{folder}/bisect.md": "six broke it `$(false)`", f"{folder}/summary.md": "x" * 70_000})
    job = github_job("workflows/images.yml", "report", project, STATE="failure", GITHUB_SHA="abc")
    assert "/statuses/abc -f context=Images -f state=failure" in job.log
    assert ("six broke it `$(false)`" in job.log, len(job.log) < 65_536) == (True, True)


@pytest.mark.parametrize(("grype", "shown"), [("echo CVE-0000-0000", "CVE-0000-0000"), ("exit 1", "Not scanned")])
def test_the_scan_shows_its_result_or_that_it_has_none(project, tmp_path, grype, shown):
    stand_in_program(project, "grype", grype)
    stand_in_program(project, "jq", "echo train")
    write_files(project, {"evidence/sbom.cdx.json": json.dumps({}), "dist/cpu/sbom.cdx.json": json.dumps({})})
    assert github_job("actions/scan/action.yml", None, project, GRYPE="grype").status == 0
    assert shown in (tmp_path / "summary").read_text()
    commit_all(project)
    pipeline = GitLabPipeline(project, "main", tmp_path, IDS="cpu")
    pipeline.run("opbake-scan")
    assert shown in (pipeline.artifacts("opbake-scan") / "dist/vulnerabilities.md").read_text()
