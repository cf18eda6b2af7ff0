"""What a pull or a push reports while it runs, and images that arrive as an index."""

import io
import json
import logging
import random
import subprocess
import tarfile
import uuid
from dataclasses import replace

import pytest

from opbake.host.engines.pulling import ensure_image
from opbake.host.process import Finished
from opbake.host.registry import Repository
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.model.references import Reference
from opbake.release.upload import upload
from tests.support.cli import NATIVE
from tests.support.releases import index_of
from tests.support.throttle import throttled
from tests.support.token_service import IDENTITY_TOKEN

SIZE = 24 << 20


@pytest.fixture
def imported(engine, unique, tmp_path):
    """Makes an image without a build, which would keep the layer in a cache and leave nothing to pull."""

    def image(content=b""):
        with tarfile.open(tmp_path / "rootfs.tar", "w") as archive:
            member = tarfile.TarInfo(uuid.uuid4().hex)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        engine.import_rootfs(tmp_path / "rootfs.tar", f"localhost/opbake:{unique}", NATIVE)
        return engine.inspect(f"localhost/opbake:{unique}")

    return image


def remove(engine, image):
    subprocess.run([engine.name, "rmi", "--force", image.id], check=True, capture_output=True)


def test_an_images_size_is_what_it_takes_unpacked(imported):
    assert imported(bytes(SIZE)).size == pytest.approx(SIZE, rel=0.01)


@pytest.mark.slow
def test_a_push_and_a_pull_are_logged_and_docker_counts_their_bytes(engine, registry, imported, caplog):
    caplog.set_level(logging.DEBUG, "opbake")
    image, pushed, pulled = imported(random.Random(0).randbytes(SIZE)), [], []
    with throttled(registry, bytes_per_second=SIZE / 3) as slow:
        slow.log_in(engine)
        release = upload(engine, image, "cpu", Reference(slow.host, "team"), lambda *counts: pushed.append(counts))
        remove(engine, image)
        remove(engine, ensure_image(release.image, engine, Pull.ALWAYS, lambda *counts: pulled.append(counts)))
    for counts in (pushed, pulled) if engine.name == "docker" else ():
        assert any(0 < done < total for done, total in counts)
        assert counts[-1] == pytest.approx((SIZE, SIZE), rel=0.01)
    output = [line for line in caplog.messages if line.startswith("| ")]
    assert any(" push " in line for line in caplog.messages) and 4 < len(output) < 40, output


def test_an_identity_token_is_enough_to_push(engine, hosted, imported):
    saved = json.dumps({"auths": {hosted.host: {"auth": "MDAwMDAwMDA6", "identitytoken": IDENTITY_TOKEN}}})
    (hosted.folder / {"podman": "auth.json", "docker": "docker/config.json"}[engine.name]).write_text(saved)
    release = upload(engine, imported(), "cpu", Reference(hosted.host, "team"))
    assert hosted.tags("team") == {release.fixed_tag: release.digest}


def test_a_push_that_lands_but_reports_a_timeout_is_not_repeated(engine, hosted, imported, monkeypatch):
    def push_then_time_out(*arguments, push=engine.push):
        """A stand-in for a gateway that loses the registry's last answer."""
        pushes.append(push(*arguments))
        return Finished(1, b"", "received unexpected HTTP status: 504 Gateway Time-out")

    pushes = []
    hosted.log_in(engine)
    monkeypatch.setattr(engine, "push", push_then_time_out)
    release = upload(engine, imported(), "cpu", Reference(hosted.host, "team"))
    assert (len(pushes), hosted.tags("team")) == (1, {release.fixed_tag: release.digest})


@pytest.mark.slow
def test_a_push_that_the_registry_refuses_is_not_retried(engine, registry, imported, caplog):
    caplog.set_level(logging.INFO, "opbake")
    registry.make_read_only()
    registry.log_in(engine)
    with pytest.raises(Unavailable, match=r"(?i)method not allowed") as refusal:
        upload(engine, imported(), "cpu", Reference(registry.host, "team"))
    pushes = [line for line in caplog.messages if line.startswith("$") and " push " in line]
    assert (refusal.value.code, len(pushes)) == ("registry-refused", 1)


@pytest.mark.slow
@pytest.mark.parametrize("platforms", [[NATIVE.architecture], ["s390x", NATIVE.architecture]], ids="+".join)
def test_an_image_that_was_pulled_as_an_index_is_released(engine, hosted, imported, platforms):
    hosted.log_in(engine)
    staging, children = Reference(hosted.host, "staging"), {}
    repository = Repository(staging, to_push=True)
    for platform in platforms:
        image = imported()
        children[platform] = repository.manifest(upload(engine, image, platform, staging).digest)
        remove(engine, image)
    index = index_of(**children)
    repository.set_tag("cpu", index)

    image = ensure_image(str(replace(staging, tag="cpu")), engine, Pull.ALWAYS)
    release = upload(engine, image, "cpu", Reference(hosted.host, "team"))
    assert release.digest in (index.digest, children[NATIVE.architecture].digest)
    assert upload(engine, image, "cpu", Reference(hosted.host, "team")) == release
    # The fixed tag may also hold the whole index already.
    repository.set_tag(release.fixed_tag, index)
    assert upload(engine, image, "cpu", staging).digest == index.digest
    remove(engine, image)
