"""Errors and timeouts between opbake and a real registry."""

import pytest

from opbake.host.registry import Repository, push_error
from opbake.host.registry.retrying import ATTEMPTS
from opbake.model.errors import Unavailable
from opbake.model.references import Reference
from opbake.model.release import Release
from opbake.release.promotion import promote
from tests.support.gateway import refusal
from tests.support.releases import index_of, moving

OLD, NEW = index_of(annotations={"release": "old"}), index_of(annotations={"release": "new"})
TIMEOUT = refusal(504, "upstream timed out")


@pytest.fixture
def releases(gateway):
    """The tags `one` and `two` are on OLD, and these would move them to NEW."""
    repository = Repository(Reference(gateway.host, "team"))
    for tag, manifest in {"one": OLD, "two": OLD, "fixed-1": NEW}.items():
        repository.set_tag(tag, manifest)
    gateway.requests.clear()
    return [Release(repository.name, tag, "fixed-1", NEW.digest) for tag in ("one", "two")]


def both(manifest):
    return {"one": manifest.digest, "two": manifest.digest}


@pytest.mark.parametrize(
    ("status", "code", "tries"),
    [(400, "registry-refused", 1), (501, "registry-refused", 1), (429, "registry-unavailable", ATTEMPTS)],
)
def test_only_a_temporary_error_is_retried_and_the_reason_is_kept(hosted, gateway, releases, status, code, tries):
    gateway.answer = lambda request, forward: refusal(status, "quota exceeded") if request == "PUT two" else forward()
    with pytest.raises(Unavailable, match=f"{status} .*: quota exceeded") as error:
        promote(releases)
    assert (error.value.code, gateway.requests.count("PUT two"), moving(hosted)) == (code, tries, both(OLD))


def test_a_tag_that_is_already_right_is_not_written_again(gateway, releases):
    promote(releases)
    gateway.answer = lambda request, forward: refusal(412, "tag is immutable") if "PUT" in request else forward()
    assert [move.previous.digest for move in promote(releases)] == [NEW.digest, NEW.digest]


def test_a_write_that_lands_but_times_out_counts_as_done(hosted, gateway, releases):
    gateway.answer = lambda request, forward: forward() and TIMEOUT if request == "PUT two" else forward()
    promote(releases)
    assert (gateway.requests.count("PUT two"), moving(hosted)) == (1, both(NEW))


@pytest.mark.parametrize("recovers", [True, False])
def test_a_write_that_lands_unseen_is_rolled_back_or_named(hosted, gateway, releases, recovers):
    def answer(request, forward):
        """From the first write to `two`, the answers about it are lost: until the rollback starts, or for good."""
        real, writes = forward(), gateway.requests.count
        is_lost = request.endswith(" two") and writes("PUT two") and not (recovers and writes("PUT one") > 1)
        return TIMEOUT if is_lost else real

    gateway.answer = answer
    with pytest.raises(Unavailable, match="504") as error:
        promote(releases)
    if recovers:
        assert (error.value.code, moving(hosted)) == ("registry-unavailable", both(OLD))
    else:
        assert error.value.code == "promotion-incomplete"
        assert error.value.message.endswith(f"could not be put back: {gateway.host}/team:two.")


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("received unexpected HTTP status: 502 Bad Gateway", "registry-unavailable"),
        (
            "unexpected status from PUT request to https://r.example/v2/x: 503 Service Unavailable",
            "registry-unavailable",
        ),
        ('Patch "https://r.example/v2/denied-timeout/blobs/uploads/1": EOF', "registry-unavailable"),
        ("toomanyrequests: retry later", "registry-unavailable"),
        ("writing manifest to r.example/denied-timeout: tag invalid: the tag is immutable", "registry-refused"),
        ("received unexpected HTTP status: 413 Request Entity Too Large", "registry-refused"),
        ("denied: requested access to the resource is denied", "registry-denied"),
        ("tls: failed to verify certificate: x509: certificate signed by unknown authority", "registry-untrusted"),
    ],
)
def test_an_engines_reason_for_a_failed_push_is_classified_and_kept(reason, code):
    error = push_error(reason, Reference("r.example", "denied-timeout", "cpu"), "docker")
    assert (error.code, error.message.endswith(reason)) == (code, True)
