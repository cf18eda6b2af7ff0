"""What a push and an ended build leave in the engine's store."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from opbake.host.engines import ENGINES
from tests.support.images import build_image
from tests.support.processes import children_of, processes_with, wait_until

BUILD = """
import sys
from pathlib import Path
from opbake.host.engines import ENGINES
ENGINES["podman"]().build(Path(sys.argv[1]), {}, lambda line: None)
"""


@pytest.mark.parametrize("may_push", [True, False], ids=["accepted", "refused"])
def test_a_pushed_stage_stays_in_the_store(engine, registry, may_push):
    if may_push:
        registry.log_in(engine)
    stage = build_image(engine, "FROM scratch\nCOPY file /", {"file": uuid.uuid4().hex})
    assert engine.push(stage.id, f"{registry.host}/release:cache-1").ok == may_push
    assert engine.inspect(stage.id) == stage
    subprocess.run([engine.name, "rmi", "--force", stage.id], check=True, capture_output=True)


def test_an_image_stays_in_the_store_when_its_only_tag_moves_on(engine, unique):
    old, new = (
        build_image(engine, "FROM scratch\nCOPY file /", {"file": uuid.uuid4().hex}, tag=f"localhost/opbake:{unique}")
        for _ in range(2)
    )
    assert (engine.inspect(old.id), engine.inspect(f"localhost/opbake:{unique}")) == (old, new)
    subprocess.run([engine.name, "rmi", old.id], check=True, capture_output=True)


@pytest.fixture
def store(podman, monkeypatch):
    """Give Podman an empty store, and return the file that lists its images."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "storage.conf")
        config.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n')
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(config))
        yield Path(folder, "root/vfs-images/images.json")
        subprocess.run(["podman", "rmi", "--all", "--force"], capture_output=True)


def has_temporary_name(store):
    images = json.loads(store.read_bytes()) if store.exists() else []
    return any(name.endswith("-tmp:latest") for image in images for name in image.get("names", ()))


def freeze_while_committing(build, store):
    """Stop Podman between saving a step's image and dropping its temporary name, and return its process group."""
    (client,) = wait_until(lambda: set(children_of(build.pid)) & processes_with("--network=host").keys())
    while build.poll() is None:
        if has_temporary_name(store):
            os.killpg(client, signal.SIGSTOP)
            time.sleep(0.2)
            if has_temporary_name(store):
                return client
            os.killpg(client, signal.SIGCONT)
    pytest.fail("The build ended before it could be stopped in a commit.")


@pytest.mark.parametrize("opbake_dies_too", [False, True])
def test_a_build_that_ends_in_a_commit_leaves_no_temporary_name(store, tmp_path, opbake_dies_too):
    (tmp_path / "Containerfile").write_text("FROM scratch\n" + "COPY Containerfile /\n" * 100)
    with subprocess.Popen([sys.executable, "-c", BUILD, tmp_path], stderr=subprocess.DEVNULL) as build:
        client = freeze_while_committing(build, store)
        if opbake_dies_too:
            build.send_signal(signal.SIGSTOP)
        os.killpg(client, signal.SIGKILL)
        if opbake_dies_too:
            build.kill()
    wait_until(lambda: not has_temporary_name(store), 30)
    wait_until(lambda: not processes_with(str(store.parents[1])), 30)


def test_a_temporary_name_stays_only_while_a_build_may_need_it(store):
    podman = ENGINES["podman"]()
    parent = build_image(podman, "FROM scratch\nCOPY Containerfile /one")
    child = build_image(podman, f"FROM {parent.id}\nCOPY Containerfile /two", tag=f"docker.io/library/{'0' * 64}-tmp")
    # A stand-in for the working container of a build that is committing `child`.
    state = store.parents[1] / "vfs-containers/stand-in/userdata/buildah.json"
    state.parent.mkdir(parents=True)
    state.write_text(f'{{"container-id": "stand-in", "image-id": "{parent.id.removeprefix("sha256:")}"}}')
    build_image(podman, "FROM scratch\nCOPY Containerfile /three")
    assert has_temporary_name(store)

    state.unlink()
    build_image(podman, "FROM scratch\nCOPY Containerfile /four")
    assert not has_temporary_name(store)
    assert podman.inspect(child.id)
