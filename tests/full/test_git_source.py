"""DeepSpeed from a commit, served by git's own daemon on loopback."""

import pytest

from tests.support.builds import CPU, build, unpack_release
from tests.support.cli import checks
from tests.support.git import served_repository


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    source = unpack_release("0.19.9", tmp_path_factory.mktemp("git") / "deepspeed")
    with served_repository(source) as served:
        yield served


def test_a_short_commit_is_built_and_checked(builder, repository, tmp_path):
    """In this release, the CPU accelerator's async_io does not link libaio by itself."""
    url, commit = repository
    report = build(builder, tmp_path, "git", CPU | {"deepspeed": {"git": url, "ref": commit[:10]}, "ops": "async_io"})
    assert report["proof"]["async_io"] == "computed"
    assert f"DeepSpeed commit {commit[:7]}" in checks(report)["versions"]["message"]


def test_an_op_that_the_commit_lacks_is_not_skipped_in_silence(builder, repository, tmp_path):
    url, commit = repository
    target = CPU | {"deepspeed": {"git": url, "ref": commit}, "ops": ["reflow_cpu_adam"]}
    assert build(builder, tmp_path, "git-lacking", target, status=1)["error"]["code"] == "op-skipped"


def test_an_absent_commit_is_named(builder, repository, tmp_path):
    target = CPU | {"deepspeed": {"git": repository[0], "ref": "f" * 40}}
    assert build(builder, tmp_path, "git-absent", target, status=1)["error"]["code"] == "deepspeed-unavailable"
