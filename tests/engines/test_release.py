"""Uploading and promoting, with small images and a real registry behind TLS and token auth."""

import subprocess
import time
import uuid

import pytest

from opbake.cli.output.progress import Progress
from opbake.host.registry import Repository
from opbake.model.choices import Promote
from opbake.model.errors import Failed
from opbake.model.references import Reference
from opbake.release.publishing import publish
from tests.support.cli import opbake, write_matrix
from tests.support.images import build_image
from tests.support.releases import CPU, digests, moving, report_file


@pytest.fixture
def registry(hosted):
    return hosted


def test_the_image_that_was_verified_is_the_one_released(engine, registry, built, push):
    one, _ = results = push(built())
    assert moving(registry) == digests(results)
    assert registry.tags("team")[f"one-{one.image.id[7:19]}"] == one.report.release.digest

    assert engine.inspect(one.image.id)
    subprocess.run([engine.name, "rmi", "--force", one.image.id], check=True, capture_output=True)
    pushed = (one.evidence.path / "pushed.txt").read_text().strip()
    assert engine.pull(pushed).ok
    assert engine.inspect(pushed).id == one.image.id
    subprocess.run([engine.name, "rmi", pushed], check=True, capture_output=True)


def test_one_failure_holds_back_every_release_unless_asked(registry, built, push):
    one, two = built()
    results = [one, two.failed_with(Failed("check-failed", "It is broken.", "Mend it."))]
    push(results)
    assert registry.tags("team") == {}
    push(results, Promote.PASSED)
    assert moving(registry).keys() == {"one"}


@pytest.mark.slow
def test_separate_runners_release_together_and_old_reports_roll_back(registry, built, push, tmp_path):
    old = digests(push(built("old")))
    one, two = built("new")
    push([one], Promote.NONE)
    for reports in (["new"], ["new/one", "--expect", "one,two"]):
        ran = opbake("promote", *reports, "--json", cwd=tmp_path)
        assert (ran.status, "two" in ran.json["error"]["message"], moving(registry)) == (1, True, old)

    push([two], Promote.NONE)
    assert opbake("promote", "old", "new", cwd=tmp_path).status == 2
    assert opbake("promote", "new", "--expect", "one,two", cwd=tmp_path).status == 0
    assert moving(registry) == digests([one, two]) != old
    assert opbake("promote", "old/one/report.json", "old/two/report.json", cwd=tmp_path).status == 0
    assert moving(registry) == old


def test_a_digest_that_the_registry_lacks_moves_no_tag(registry, built, push, tmp_path):
    _, two = push(built(), Promote.NONE)
    report_file(two).write_text(report_file(two).read_text().replace(two.report.release.digest, "sha256:" + "0" * 64))
    assert opbake("promote", "dist", "--json", cwd=tmp_path).json["error"]["code"] == "not-uploaded"
    assert moving(registry) == {}


def test_tags_go_back_if_the_registry_refuses_one(registry, built, push, monkeypatch):
    old = digests(push(built("old")))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    link = registry.folder / "data/docker/registry/v2/repositories/team/_manifests/tags/two/index"
    link.rename(link.with_name("aside"))
    link.touch()
    assert {each.error.code for each in push(built("new"))} == {"registry-unavailable"}
    assert moving(registry) == old


def test_a_fixed_tag_never_moves(registry, built, push):
    first, _ = push(built("first"))
    one, _ = built()
    repository = Repository(Reference(registry.host, "team"))
    repository.set_tag(f"one-{one.image.id[7:19]}", repository.manifest(first.report.release.digest))
    assert push([one])[0].error.code == "push-mismatch"
    assert moving(registry)["one"] == first.report.release.digest


def test_without_a_login_the_fix_is_to_log_in(engine, registry, built):
    one, _ = publish(built(), engine, Reference(registry.host, "team"), Promote.ALL, Progress)
    assert (one.error.code, f"login {registry.host}" in one.error.fix) == ("registry-denied", True)


def test_a_release_refuses_a_bootstrapped_base(engine, registry, tmp_path):
    write_matrix(tmp_path, cpu=CPU | {"base": "debian:13"})
    ran = opbake("build", "--engine", engine.name, "--push", f"{registry.host}/other", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["targets"][0]["error"]["code"]) == (3, "bootstrapped-base")


@pytest.mark.slow
def test_a_base_is_not_pulled_for_a_release_until_the_fix_has_pinned_it(engine, registry, tmp_path, monkeypatch):
    registry.log_in(engine)
    base = f"{registry.host}/base:12"
    # It has no shell, so a build that gets as far as its first step fails there.
    image = build_image(engine, "FROM scratch\nCOPY data /", {"data": uuid.uuid4().bytes})
    assert engine.push(image.id, base).ok
    subprocess.run([engine.name, "rmi", "--force", image.id], check=True, capture_output=True)
    write_matrix(tmp_path, cpu=CPU | {"base": base})
    assert opbake("lock", "--pull", "never", cwd=tmp_path).status == 0
    monkeypatch.setenv("OPBAKE_PULL", "missing")

    def error():
        return opbake("build", "--locked", "--engine", engine.name, "--json", cwd=tmp_path).json["targets"][0]["error"]

    refusal = error()
    assert (refusal["code"], engine.inspect(base)) == ("unpinned-base", None)
    assert opbake(*refusal["fix"].split("`")[1].split()[1:], cwd=tmp_path).status == 0
    assert error()["code"] == "build-failed"
