"""Signing, with the real cosign, small images and a real registry behind TLS and token auth."""

import json

import pytest

from opbake.model.choices import Promote
from opbake.release.signing import Signer
from tests.support.cli import opbake
from tests.support.pinned import PINNED
from tests.support.releases import digests, moving, on_one_engine
from tests.support.signing import attested_sbom, cosign_key, is_signed  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def registry(hosted):
    return hosted


@pytest.fixture
def key(cosign_key):  # noqa: F811
    return cosign_key


def test_a_release_is_signed_and_has_its_sbom(registry, built, push, key):
    one, two = built()
    (unsigned,), (signed,) = push([one]), push([two], signer=Signer(str(key)))
    assert (unsigned.report.release.signed, signed.report.release.signed) == (False, True)
    assert [is_signed(registry, key, f"{registry.host}/team:{tag}") for tag in ("one", "two")] == [False, True]
    assert attested_sbom(registry, key, signed.report.release.image)["serialNumber"] == two.image.id


@on_one_engine
def test_promote_signs_by_tag_and_from_a_report_with_nothing_in_the_registry(registry, built, push, key, tmp_path):
    one, two = push(built(), Promote.NONE)
    stored = f"{two.report.digest.replace(':', '-')}.report"
    (registry.folder / f"data/docker/registry/v2/repositories/team/_manifests/tags/{stored}/current/link").unlink()
    report = json.loads((PINNED / "report.json").read_text())
    report["release"] |= {"repository": two.report.release.repository, "digest": two.report.digest}
    (tmp_path / "report.json").write_text(json.dumps(report))

    ran = opbake("promote", one.report.release.fixed_name, tmp_path / "report.json", "--sign", key)
    assert ran.status == 0, ran.stderr
    assert is_signed(registry, key, f"{registry.host}/team:one")
    assert attested_sbom(registry, key, f"{registry.host}/team:one")["serialNumber"] == one.image.id
    components = attested_sbom(registry, key, f"{registry.host}/team:team")["components"]
    assert {"deepspeed", "torch", "bash"} <= {component["name"] for component in components}


@on_one_engine
def test_if_signing_fails_no_release_tag_moves(registry, built, push, key, tmp_path, monkeypatch):
    old = digests(push(built("old")))
    signer, sign = Signer(str(key)), Signer.sign

    def sign_and_lose_the_key(*arguments):
        sign(*arguments)
        key.rename(tmp_path / "lost.key")

    monkeypatch.setattr(Signer, "sign", sign_and_lose_the_key)
    one, two = push(built("new"), Promote.PASSED, signer)
    assert (one.report.release.signed, two.error.code, moving(registry)) == (True, "signing-failed", old)
    for unsigned in (tmp_path / "new", f"{registry.host}/team:two-{two.image.id[7:19]}"):
        assert (opbake("promote", unsigned).status, moving(registry)) == (1, old)

    monkeypatch.setenv("COSIGN_CERTIFICATE", str(tmp_path / "missing.crt"))
    ran = opbake("promote", tmp_path / "new/one", "--sign", tmp_path / "lost.key", "--json")
    assert (ran.status, ran.json["error"]["code"], moving(registry)) == (3, "signing-failed", old)
