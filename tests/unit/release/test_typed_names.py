"""What `--sign` and `promote` refuse before they build anything or contact a registry."""

import os

import pytest

from opbake.model.errors import BadInput
from opbake.release.naming import image_named
from opbake.release.reports import reports_named
from tests.support.cli import opbake, write_matrix
from tests.support.signing import cosign_key  # noqa: F401

DIGEST = "sha256:" + "0" * 64


def refusal(folder, *options, env=None):
    write_matrix(folder, cpu={"torch": "2.13.0"})
    ran = opbake("build", *options, "--json", cwd=folder, env=os.environ | (env or {}))
    assert not (folder / "dist").exists()
    return ran.status, ran.json["error"]["code"], ran.stdout + ran.stderr


@pytest.mark.slow
def test_a_key_that_cannot_sign_is_refused_before_the_build(cosign_key, tmp_path):  # noqa: F811
    def signing(key, **env):
        return refusal(tmp_path, "--push=localhost/team", f"--sign={key}", env=env)

    assert signing(cosign_key, COSIGN_PASSWORD="another")[:2] == (2, "unusable-key")
    assert signing(cosign_key.with_suffix(".pub"))[:2] == (2, "unusable-key")
    assert signing(cosign_key, PATH=str(tmp_path))[:2] == (3, "missing-tool")
    assert signing("")[:2] == (2, "bad-option")
    status, _, printed = signing(cosign_key.read_text())
    assert (status, cosign_key.read_text().splitlines()[1] in printed) == (2, False)


def test_signing_needs_a_push(tmp_path):
    assert refusal(tmp_path, "--sign=keyless")[:2] == (2, "bad-option")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Registry.Example/Acme/Train:CUDA-0123", "registry.example/acme/train:CUDA-0123"),
        ("https://registry.example:5000/train:cpu-1", "registry.example:5000/train:cpu-1"),
        (f"acme/train@{DIGEST}", f"docker.io/acme/train@{DIGEST}"),
    ],
)
def test_an_image_is_read_as_it_is_meant(typed, meant):
    assert str(image_named(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        ("localhost:5000/train", "bad-option"),
        ("localhost/train@sha256:0123", "bad-option"),
        ("dist/cpu", "unreadable-file"),
        ("v1.2/report.json", "unreadable-file"),
    ],
)
def test_a_name_that_is_no_release_is_refused(typed, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput) as error:
        reports_named(typed)
    assert error.value.code == code
