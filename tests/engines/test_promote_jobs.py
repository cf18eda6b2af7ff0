"""The pipelines' last jobs, with small images, the real cosign and a real registry."""

# ruff: noqa: F811
import shutil

import pytest

from opbake.model.choices import Promote
from tests.support.git import commit_all, git, write_files
from tests.support.pipelines import GitLabPipeline, JobResult, github_job
from tests.support.releases import digests, moving, on_one_engine
from tests.support.signing import cosign_key, is_signed  # noqa: F401
from tests.support.token_service import PASSWORD, USER

pytestmark = [pytest.mark.slow, on_one_engine]


def test_github_signs_and_then_promotes(registry, built, push, cosign_key, tmp_path):
    results = push(built("job/evidence"), Promote.NONE)
    secrets = {"SIGN": "env://COSIGN_PRIVATE_KEY", "COSIGN_PRIVATE_KEY": cosign_key.read_text()}
    assert github_job("workflows/release.yml", "promote", tmp_path / "job", SELECTED="one,two", **secrets).status == 0
    assert moving(registry) == digests(results)
    assert is_signed(registry, cosign_key, f"{registry.host}/team:one")


def test_gitlab_logs_in_signs_and_then_promotes(registry, built, push, cosign_key, tmp_path):
    results = push(built("artifacts/opbake-upload/dist"), Promote.NONE)
    (registry.folder / "auth.json").unlink()
    project = tmp_path / "project"
    write_files(project, {"locks/one": "", "locks/two": ""})
    shutil.copy(tmp_path / "matrix.yaml", project)
    git(project, "init", "--initial-branch=main")
    commit_all(project)
    login = {"CI_REGISTRY": registry.host, "CI_REGISTRY_USER": USER, "CI_REGISTRY_PASSWORD": PASSWORD}
    pipeline = GitLabPipeline(project, "main", tmp_path, RELEASE_REPOSITORY=f"{registry.host}/team", **login)
    assert pipeline.run("opbake-select-release").outputs["IDS"] == "one,two"
    pipeline.finished["opbake-upload"] = JobResult(0, "", {})
    assert pipeline.run("opbake-promote", SIGN=cosign_key).status == 0
    assert moving(registry) == digests(results)
    assert is_signed(registry, cosign_key, f"{registry.host}/team:two")
