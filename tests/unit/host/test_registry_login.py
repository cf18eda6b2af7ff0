"""Logins and certificates, against a real registry with TLS and bearer tokens."""

import base64
import json
import os
import shutil
import ssl

import pytest

from opbake.host.registry import Repository
from opbake.model.errors import Unavailable
from opbake.model.references import Reference
from tests.support.gateway import gateway_to
from tests.support.releases import index_of
from tests.support.token_service import IDENTITY_TOKEN, LOGIN, PASSWORD, USER

EMPTY = index_of()
STALE = base64.b64encode(f"{USER}:last year's".encode()).decode()
FILES = {"podman": "auth.json", "docker": "docker/config.json"}


def repository(server, **options):
    return Repository(Reference(server.host, "team/images"), attempts=1, **options)


def save_login(hosted, engine, **entry):
    (hosted.folder / FILES[engine]).write_text(json.dumps({"auths": {hosted.host: entry}}))


def test_with_no_login_or_a_stale_one_it_can_read_and_not_write(hosted):
    hosted.tokens.repositories.add("team/images")
    for reason in ("401 Unauthorized: authentication required", "401 Unauthorized: the password has expired"):
        assert repository(hosted).manifest("cuda") is None
        with pytest.raises(Unavailable, match=reason):
            repository(hosted).set_tag("cuda", EMPTY)
        save_login(hosted, "podman", auth=STALE)


@pytest.mark.parametrize(
    ("entry", "from_helper"),
    [
        ({"auth": LOGIN}, None),
        ({"auth": base64.b64encode(b"00000000:").decode(), "identitytoken": IDENTITY_TOKEN}, None),
        ({}, {"Username": USER, "Secret": PASSWORD}),
        ({}, {"Username": "<token>", "Secret": IDENTITY_TOKEN}),
    ],
    ids=["password", "identity token", "helper's password", "helper's identity token"],
)
def test_a_saved_login_gets_a_token_to_write(hosted, entry, from_helper, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-standin"
    helper.write_text(f"#!/bin/sh\ngrep -qx {hosted.host} && echo '{json.dumps(from_helper)}'")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    saved = {"credsStore": "standin"} if from_helper else {"auths": {f"https://{hosted.host}/v2/": entry}}
    (hosted.folder / FILES["docker"]).write_text(json.dumps(saved))
    repository(hosted).set_tag("cuda", EMPTY)
    assert hosted.tags("team/images") == {"cuda": EMPTY.digest}


def test_a_new_repository_can_be_read_by_asking_to_push(hosted):
    save_login(hosted, "podman", auth=LOGIN)
    with pytest.raises(Unavailable, match="401"):
        repository(hosted).manifest("cuda")
    assert repository(hosted, to_push=True).manifest("cuda") is None


@pytest.mark.parametrize(("good", "stale"), [("docker", "podman"), ("podman", "docker")])
def test_an_engine_uses_its_own_login_and_with_no_engine_both_are_tried(hosted, good, stale):
    save_login(hosted, good, auth=LOGIN)
    save_login(hosted, stale, auth=STALE)
    repository(hosted, engine=good).set_tag("own", EMPTY)
    repository(hosted).set_tag("either", EMPTY)
    with pytest.raises(Unavailable, match="expired") as refusal:
        repository(hosted, engine=stale).set_tag("other", EMPTY)
    assert refusal.value.fix.startswith(f"Run `{stale} login {hosted.host}` with")
    assert hosted.tags("team/images").keys() == {"own", "either"}


def test_a_certificate_that_is_not_trusted_is_no_reason_to_fall_back_to_http(hosted):
    authority = hosted.trust(hosted.host)
    authority.write_text("not a certificate")
    with pytest.raises(Unavailable, match=f"Cannot load {authority}"):
        repository(hosted)
    authority.unlink()
    with pytest.raises(Unavailable, match=r"certificate of \S+ is not trusted"):
        repository(hosted).manifest("cuda")


def test_a_folder_that_only_root_may_read_is_passed_over(hosted, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "docker").mkdir(mode=0)
    hosted.tokens.repositories.add("team/images")
    assert repository(hosted).manifest("cuda") is None
    (tmp_path / "docker").rmdir()


def test_a_client_certificate_in_certs_d_is_sent(hosted):
    hosted.tokens.repositories.add("team/images")
    with gateway_to(hosted, wants_certificate=True) as gateway:
        with pytest.raises(Unavailable, match="Cannot connect"):
            repository(gateway).manifest("cuda")
        shutil.copy(hosted.folder / "server.crt", gateway.authority.with_name("client.cert"))
        shutil.copy(hosted.folder / "server.key", gateway.authority.with_name("client.key"))
        assert repository(gateway).manifest("cuda") is None


def test_a_ca_that_the_engines_accept_passes_where_python_is_strict(hosted, monkeypatch):
    def strict(default=ssl.create_default_context):
        """A stand-in for the default of Python 3.13 and later."""
        context = default()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    hosted.tokens.repositories.add("team/images")
    assert repository(hosted).manifest("cuda") is None
