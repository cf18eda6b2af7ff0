"""A real CPU image is released, changed, released again and rolled back, with a real registry."""

import json
import shutil
import subprocess

from opbake.host.engines import pick_engine
from tests.support.builds import CPU
from tests.support.cli import opbake, write_matrix
from tests.support.images import debian, shell

STEPS = """ARG BASE_IMAGE
FROM ${BASE_IMAGE}
USER 0
RUN pip install --force-reinstall --no-deps --no-cache-dir six==1.16.0
USER 10001:10001
COPY version.txt /opt/
"""


def test_a_release_is_described_by_a_lock_and_can_be_rolled_back(registry, tmp_path):
    engine, project, repository = pick_engine(), tmp_path / "project", f"{registry.host}/team"
    registry.log_in(engine)
    assert engine.push(debian(engine, "bookworm"), f"{registry.host}/base:12").ok
    (project / "image").mkdir(parents=True)
    (project / "image/Containerfile").write_text(STEPS)
    keys = {
        "base": f"{registry.host}/base:12",
        "ops": ["fused_adam", "async_io"],
        "pip": ["six==1.16.0", "tabulate==0.9.0"],
        "containerfile": "image/Containerfile",
        "checks": [{"run": "grep -v broken /opt/version.txt"}],
    }
    write_matrix(project, released=CPU | keys)
    dist = project / "dist/released"

    def release(version, *options, status=0):
        (project / "image/version.txt").write_text(version)
        ran = opbake("build", "--push", repository, "--pull", "missing", "--json", *options, cwd=project)
        assert ran.status == status, ran.stderr
        return ran.json["targets"][0]

    def released_version():
        assert engine.pull(f"{repository}:released").ok
        return shell(engine, f"{repository}:released", "cat /opt/version.txt").strip()

    first = release("first")
    # This ran under the engine's default seccomp profile.
    assert (first["lock"], first["proof"]["async_io"]) == ("none", "computed")
    lock = json.loads((dist / "lock.json").read_text())
    assert lock["bases"] == {keys["base"]: registry.tags("base")["12"]}
    components = {part["name"]: part for part in json.loads((dist / "sbom.cdx.json").read_text())["components"]}
    assert [digest["content"] for digest in components["tabulate"]["hashes"]] == lock["packages"]["tabulate"]["sha256"]
    assert "hashes" not in components["six"]
    shutil.copytree(dist, tmp_path / "first")

    (project / "locks").mkdir()
    shutil.copy(dist / "lock.json", project / "locks/released")
    second = release("second", "--locked")
    assert "installing torch" not in (dist / "build.log").read_text()
    assert (registry.tags("team")["released"], released_version()) == (second["digest"], "second")

    assert release("broken", status=1)["error"]["code"] == "check-failed"
    assert registry.tags("team")["released"] == second["digest"]

    assert opbake("promote", tmp_path / "first").status == 0
    assert (registry.tags("team")["released"], released_version()) == (first["digest"], "first")
    subprocess.run([engine.name, "rmi", "--no-prune", f"{repository}:released"], capture_output=True)
