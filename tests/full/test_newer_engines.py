"""The engine tests and one whole CPU build, on Docker with the containerd store and on rootless Podman 5."""

import functools
import json
import subprocess
import sys

import pytest

from tests.support.builds import CPU
from tests.support.cli import COMMAND, write_matrix
from tests.support.images import debian
from tests.support.newer_engines import CHECKOUT, docker_with_containerd_store, rootless_podman

MACHINES = {
    "docker-containerd": docker_with_containerd_store,
    "rootless-podman-5.5": functools.partial(rootless_podman, "5.5"),
    "rootless-podman-5.8": functools.partial(rootless_podman, "5.8"),
}


@pytest.fixture(scope="module", params=list(MACHINES))
def machine(request, builder):
    with MACHINES[request.param]() as started:
        archive = started.folder / "base.tar"
        archive.write_bytes(subprocess.check_output([builder.name, "save", debian(builder, "bookworm")]))
        started.run(started.engine, "load", f"--input={archive}")
        yield started


def test_the_engine_tests_pass(machine):
    other = {"podman": "docker", "docker": "podman"}[machine.engine]
    options = ["-p", "no:cacheprovider", "-q", "-k", f"not {other}"]
    printed = machine.run(sys.executable, "-m", "pytest", "tests/engines", *options, cwd=CHECKOUT)
    print(printed)
    assert " passed" in printed.splitlines()[-1]


def test_a_cpu_image_builds_and_a_second_build_reuses_its_layers(machine):
    def build(**changes):
        write_matrix(machine.folder, cpu=CPU | changes)
        machine.run(*COMMAND, "build", "--engine", machine.engine)
        report = json.loads((machine.folder / "dist/cpu/report.json").read_text())
        return report, (machine.folder / "dist/cpu/build.log").read_text()

    first, log = build()
    assert set(first["proof"].values()) == {"computed"}
    assert "[opbake] installing torch" in log
    # Compressed, it is a third of that.
    assert first["size_bytes"] > 1e9

    second, log = build(env={"NCCL_DEBUG": "INFO"})
    assert (second["reused"], second["compile"]) == (False, None)
    assert "[opbake] installing" not in log
