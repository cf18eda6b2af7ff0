"""Rolling back by tag, with small images and a real registry behind TLS and token auth."""

import json

import pytest

from opbake.host.registry import Repository
from opbake.host.registry.attachments import get_files, put_files
from opbake.model.choices import Promote
from opbake.model.references import Reference
from opbake.release.upload import upload
from tests.support.cli import opbake
from tests.support.releases import digests, moving, on_one_engine


@pytest.fixture
def registry(hosted):
    return hosted


def report_tag(release):
    return f"{release.digest.replace(':', '-')}.report"


@on_one_engine
def test_a_release_is_rolled_back_by_tag_or_digest_with_no_saved_report(registry, built, push, tmp_path_factory):
    one, two = old = push(built("old"))
    new = digests(push(built("new")))
    empty = tmp_path_factory.mktemp("empty")

    ran = opbake("promote", one.report.release.fixed_name, "--expect", "one,two", "--json", cwd=empty)
    assert (ran.json["error"]["code"], moving(registry)) == ("incomplete-release", new)
    # GitHub's owners often have capitals.
    typed = one.report.release.fixed_name.replace("/team", "/Team")
    ran = opbake("promote", typed, two.report.release.image, "--json", cwd=empty)
    assert (ran.status, moving(registry)) == (0, digests(old))
    assert {target["id"]: target["previous"] for target in ran.json["targets"]} == new
    assert list(empty.iterdir()) == []


@on_one_engine
@pytest.mark.slow
def test_an_image_with_no_passing_report_is_refused(engine, registry, built, push):
    good, other = push(built("old"))
    before = moving(registry)
    repository = Repository(Reference(registry.host, "team"), to_push=True)
    unproved, _ = built("new")
    # As 0.3.0 uploaded it, with nothing beside it.
    release = upload(engine, unproved.image, "one", Reference(registry.host, "team"))

    def refusal(name=release.fixed_name):
        ran = opbake("promote", other.report.release.fixed_name, name, "--json")
        assert (ran.status, moving(registry)) == (1, before)
        return ran.json["error"]

    missing = refusal()
    assert (missing["code"], "report.json" in missing["fix"]) == ("no-report", True)
    assert refusal(f"{repository.name}:one-000000000000")["code"] == "not-uploaded"
    failing = unproved.report.released_as(release).model_copy(update={"ok": False})
    for report in (good.report, failing):
        put_files(repository, report_tag(release), {"report.json": report.text().encode()})
        assert refusal()["code"] == "no-report"

    saved = unproved.evidence.path / "report.json"
    saved.write_text(unproved.report.released_as(release).text())
    assert (opbake("promote", saved).status, moving(registry)["one"]) == (0, release.digest)
    push([unproved], Promote.NONE)
    assert opbake("promote", release.fixed_name).status == 0


def test_the_stored_evidence_is_an_ordinary_image_and_is_written_once(engine, registry, built, push):
    results = built()
    release = push(results)[0].report.release
    files = get_files(Repository(Reference(registry.host, "team")), report_tag(release))
    assert json.loads(files["report.json"])["release"]["digest"] == release.digest
    assert files["sbom.cdx.json"] == (results[0].evidence.path / "sbom.cdx.json").read_bytes()
    assert engine.pull(f"{release.repository}:{report_tag(release)}").ok

    tags = registry.tags("team")
    results[0].evidence.write("sbom.cdx.json", "{}")
    assert all(result.ok for result in push(results))
    assert registry.tags("team") == tags
