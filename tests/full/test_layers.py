"""A Python layer's bytes depend only on its pins, on Docker too. `make benchmark` shows the same for Podman."""

import json
import subprocess

from tests.support.builds import CPU
from tests.support.cli import COMMAND, write_matrix
from tests.support.images import debian
from tests.support.newer_engines import docker_with_containerd_store


def python_layers(machine, image):
    """The digest of each, by the name of its request."""
    history = machine.run("docker", "history", "--no-trunc", "--format={{json .CreatedBy}}", image)
    steps = [step for step in map(json.loads, history.splitlines()) if step.startswith(("RUN", "COPY", "WORKDIR"))]
    digests = json.loads(machine.run("docker", "inspect", "--format={{json .RootFS.Layers}}", image))
    layers = zip(steps, reversed(digests), strict=False)
    return {step.rpartition("/")[2]: digest for step, digest in layers if "guest.steps.install" in step}


def test_two_builds_of_one_lock_give_the_same_python_layers(builder):
    builds = []
    with docker_with_containerd_store() as machine:
        archive = machine.folder / "base.tar"
        archive.write_bytes(subprocess.check_output([builder.name, "save", debian(builder, "bookworm")]))
        write_matrix(machine.folder, cpu=CPU | {"pip": ["six"]})
        machine.run(*COMMAND, "lock")
        for _ in range(2):
            machine.run("docker", "system", "prune", "--all", "--force")
            machine.run("docker", "load", f"--input={archive}")
            assert "installing torch" in machine.run(*COMMAND, "build", "--engine", "docker")
            builds.append(python_layers(machine, "localhost/opbake:cpu"))
    assert len(builds[0]) == 4
    assert builds[0] == builds[1]
