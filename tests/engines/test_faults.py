"""opbake interrupted or killed, the engine dying, and images that hang or flood, on real engines.

The images are Debian with a script for `python3`: a stand-in for a probe that misbehaves before it needs torch.
"""

import os
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox, buildah
from opbake.host.process import MAX_OUTPUT_BYTES
from tests.support.cli import checks, failing
from tests.support.daemon import private_dockerd
from tests.support.images import build_image, debian
from tests.support.processes import Running, children_of, containers_of, processes_with, wait_until

pytestmark = pytest.mark.slow

# As PID 1 it ignores SIGTERM, as a real probe does.
HANG = "exec sleep 3600 $TEST_MARK"
BUILD = """
import signal, sys
from pathlib import Path
from opbake.host.engines import ENGINES
from opbake.model.errors import OpbakeError
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    ENGINES[sys.argv[1]]().build(Path(sys.argv[2]), {}, print)
except OpbakeError as error:
    sys.exit(error.exit_code)
except KeyboardInterrupt:
    sys.exit(130)
"""


def sleep_mark():
    """A unique extra argument for `sleep`. Unlike a process's environment, any user can read its arguments."""
    return f"0.{uuid.uuid4().int}"


def sleeping(mark):
    return {pid for pid, words in processes_with(mark).items() if words[0] == "sleep"}


class Scripted:
    def __init__(self, engine, base, folder, script):
        self.engine, self.folder, self.mark = engine, folder, sleep_mark()
        recipe = f"FROM {base}\nCOPY python3 /usr/bin/\nRUN chmod 755 /usr/bin/python3\nENV TEST_MARK={self.mark}"
        self.image = build_image(engine, recipe, {"python3": f"#!/bin/sh\n{script}\n"}).id

    def verify(self, **env):
        options = ["--python=python3", "--engine", self.engine.name, "--json"]
        return Running(self.folder / uuid.uuid4().hex, "verify", self.image, *options, env=env)

    def processes(self):
        return sleeping(self.mark)


@pytest.fixture
def scripted(engine, base, tmp_path):
    def make(script):
        made.append(Scripted(engine, base, tmp_path, script))
        return made[-1]

    made = []
    yield make
    subprocess.run([engine.name, "rmi", *(each.image for each in made)], capture_output=True)


def temporary_files_of(pid):
    return list(Path(tempfile.gettempdir()).glob(f"opbake-*-{pid}-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_probe_exits_130_and_leaves_nothing(engine, scripted, number):
    image = scripted(HANG)
    with image.verify() as run:
        run.until(image.processes)
        run.signal(number)
        assert run.finish().status == 130
    assert (image.processes(), containers_of(engine, run.pid), temporary_files_of(run.pid)) == (set(), [], [])


def test_killed_outright_its_container_goes_by_itself(engine, scripted):
    image = scripted(HANG)
    with image.verify() as run:
        run.until(image.processes)
        helpers = children_of(run.pid)
        run.signal(signal.SIGKILL)
    wait_until(lambda: not image.processes() and not containers_of(engine, run.pid), 60)
    wait_until(lambda: not set(helpers) & processes_with("").keys(), 60)


def test_the_next_run_clears_what_a_dead_opbake_left_and_spares_a_living_one(engine, scripted):
    dead_image, living_image, quick = scripted(HANG), scripted(HANG), scripted("exit 1")
    with living_image.verify() as living, dead_image.verify() as dead:
        living.until(living_image.processes)
        dead.until(dead_image.processes)
        dead.kill_with_helpers()
        spared = living_image.processes()

        with quick.verify() as following:
            assert "import" in failing(following.finish().json)
        assert (dead_image.processes(), containers_of(engine, dead.pid)) == (set(), [])
        assert temporary_files_of(dead.pid) == []
        assert (living_image.processes(), len(containers_of(engine, living.pid))) == (spared, 1)


def test_a_probe_that_hangs_fails_in_bounded_time(engine, scripted):
    image = scripted(HANG)
    with image.verify(OPBAKE_PROBE_SECONDS="1") as run:
        ran = run.finish()
    assert (ran.status, ran.json["proof"]) == (1, {"fused_adam": "none"})
    assert "no answer within 2 s" in checks(ran.json)["start"]["message"]
    assert "no answer within 8 s" in checks(ran.json)["import"]["message"]
    assert (image.processes(), containers_of(engine, run.pid)) == (set(), [])


def test_a_flood_of_output_is_cut_off(engine, base):
    finished = engine.run(base, ["yes", "y" * 4000], Sandbox.STRICT, timeout=600)
    assert (finished.stop_reason, len(finished.stdout) <= MAX_OUTPUT_BYTES) == ("more than 512 MiB of output", True)
    assert containers_of(engine, os.getpid()) == []


def test_a_killed_client_is_the_engines_fault_and_not_the_images(engine, scripted):
    image = scripted(HANG)
    with image.verify() as run:
        run.until(image.processes)
        (client,) = set(children_of(run.pid)) & processes_with("--entrypoint").keys()
        os.kill(client, signal.SIGKILL)
        ran = run.finish()
    assert (ran.status, ran.json["error"]["code"]) == (3, "engine-failed")
    assert (image.processes(), containers_of(engine, run.pid)) == (set(), [])


class Building:
    """The engine's build in a process of its own, held in the last of two stages."""

    def __init__(self, engine, base, folder):
        self.engine, self.mark = engine, sleep_mark()
        (folder / self.mark).mkdir()
        stages = f"FROM {base} AS first\nRUN touch /{self.mark}\nFROM {base}\nCOPY --from=first /{self.mark} /\n"
        (folder / self.mark / "Containerfile").write_text(f"{stages}RUN exec sleep 3600 {self.mark}")
        self.process = subprocess.Popen([sys.executable, "-c", BUILD, engine.name, folder / self.mark])

    def __enter__(self):
        wait_until(lambda: self.step() or self.process.poll() is not None)
        assert self.step()
        return self

    def __exit__(self, *error):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def step(self):
        return sleeping(self.mark)

    def containers(self):
        if self.engine.name != "podman":
            return []
        return buildah.working_containers(self.engine.storage_folder(), lambda name: f"-{self.process.pid}-" in name)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["Ctrl-C", "SIGKILL"])
def test_an_ended_build_leaves_nothing_and_spares_another(engine, base, tmp_path, number, status):
    with Building(engine, base, tmp_path) as other, Building(engine, base, tmp_path) as build:
        spared = (other.step(), other.containers())
        assert bool(build.containers()) == (engine.name == "podman")
        build.process.send_signal(number)
        assert build.process.wait(120) == status
        wait_until(lambda: not build.step() and not build.containers(), 60)
        assert (other.step(), other.containers()) == spared


def test_a_build_whose_client_is_killed_exits_3(engine, base, tmp_path):
    with Building(engine, base, tmp_path) as build:
        (client,) = set(children_of(build.process.pid)) & processes_with("--network=host").keys()
        os.killpg(client, signal.SIGKILL)
        assert build.process.wait(120) == 3
        wait_until(lambda: not build.step() and not build.containers(), 60)


def test_dockers_daemon_dying_exits_3(docker, tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("A daemon of the test's own needs root.")
    base = debian(docker, "bookworm")
    subprocess.run(["docker", "save", f"--output={tmp_path}/base.tar", base], check=True)
    with private_dockerd() as host:
        monkeypatch.setenv("DOCKER_HOST", host)
        subprocess.run(["docker", "load", f"--input={tmp_path}/base.tar"], check=True)
        image = Scripted(docker, base, tmp_path, HANG)
        with image.verify() as run:
            run.until(image.processes)
            daemon = int(Path(host.removeprefix("unix://")).with_name("pid").read_text())
            # A gentler end than SIGKILL, which would orphan its containerd. To a client the two look alike.
            os.kill(daemon, signal.SIGTERM)
            ran = run.finish()
    assert (ran.status, ran.json["error"]["code"]) == (3, "engine-failed")
    assert "docker stopped working" in ran.json["error"]["message"]
