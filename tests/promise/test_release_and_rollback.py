"""The finetune example is signed and released, changed by one line, released again, and rolled back by its tag.

uv, git, the engine, cosign and the registry are real.
"""

import json
import shutil
import subprocess

from opbake.host.engines import pick_engine
from opbake.model.labels import REVISION_LABEL
from tests.support.cli import opbake
from tests.support.finetune import finetune_project
from tests.support.git import git, write_files
from tests.support.images import debian, shell
from tests.support.signing import attested_sbom, cosign_key, is_signed  # noqa: F401

# The SBOM must not give the lock's hashes to a package that the team's steps have installed again.
REINSTALL = """USER 0
RUN pip install --force-reinstall --no-deps --no-cache-dir "$(pip list --format=freeze | grep ^tqdm==)"
USER 10001:10001
"""


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def commit(project):
    for arguments in (["init"], ["add", "."], ["commit", "--message=Change"]):
        git(project, *arguments)
    return git(project, "rev-parse", "HEAD")


def test_a_signed_release_is_traced_to_its_commit_and_rolled_back_by_tag(registry, cosign_key, tmp_path):  # noqa: F811
    engine, project, repository = pick_engine(), finetune_project(tmp_path), f"{registry.host}/team"
    released, base, dist = f"{repository}:finetune-cpu", f"{registry.host}/base:12", project / "dist/finetune-cpu"
    registry.log_in(engine)
    assert engine.push(debian(engine, "bookworm"), base).ok
    replace_in(project / "matrix.yaml", "docker.io/library/debian:bookworm-slim", base)
    replace_in(project / "matrix.yaml", "name: finetune\n", "name: finetune-released\n")
    replace_in(project / "Containerfile", "COPY configs", f"{REINSTALL}COPY configs")
    write_files(project, {".gitignore": "/dist/\n"})

    def release(*options):
        options += ("--push", repository, "--sign", cosign_key, "--pull", "missing", "--json")
        ran = opbake("build", "--accel=cpu", *options, cwd=project)
        assert ran.status == 0, ran.stderr
        (report,) = ran.json["targets"]
        assert registry.tags("team")["finetune-cpu"] == report["digest"]
        return report

    def pulled():
        """Return the commit that the release tag's image names, and a line of its code."""
        assert engine.pull(released).ok
        line = shell(engine, released, "python3 -c 'import finetune; print(finetune.LENGTH)'")
        return engine.inspect(released).labels[REVISION_LABEL], line

    first_commit = commit(project)
    first = release()
    assert (first["lock"], first["revision"], is_signed(registry, cosign_key, released)) == ("none", first_commit, True)
    lock = json.loads((dist / "lock.json").read_text())
    assert lock["bases"] == {base: registry.tags("base")["12"]}
    components = {part["name"]: part for part in attested_sbom(registry, cosign_key, released)["components"]}
    assert {digest["content"] for digest in components["numpy"]["hashes"]} == set(lock["packages"]["numpy"]["sha256"])
    assert "hashes" not in components["tqdm"]
    version = components["transformers"]["version"]
    assert f'name = "transformers"\nversion = "{version}"' in (project / "uv.lock").read_text()

    write_files(project, {"locks/finetune-cpu": (dist / "lock.json").read_text()})
    commit(project)
    unchanged = release("--locked")
    assert (unchanged["reused"], unchanged["digest"], unchanged["revision"]) == (True, first["digest"], first_commit)

    replace_in(project / "finetune.py", "LENGTH = 32", "LENGTH = 16")
    second_commit = commit(project)
    second = release("--locked")
    assert "installing torch" not in (dist / "build.log").read_text()
    assert (pulled(), is_signed(registry, cosign_key, released)) == ((second_commit, "16"), True)

    shutil.rmtree(project)
    empty = tmp_path / "empty"
    empty.mkdir()
    good, bad = (f"{repository}:{report['release']['fixed_tag']}" for report in (first, second))
    changes = opbake("diff", good, bad, "--pull", "missing", "--json", cwd=empty).json["changes"]
    assert [change["name"] for change in changes if change["kind"] == "input"] == ["files"]
    assert {"kind": "revision", "name": "commit", "before": first_commit, "after": second_commit} in changes

    ran = opbake("promote", good, "--json", cwd=empty)
    assert (ran.status, ran.json["targets"][0]["revision"]) == (0, first_commit), ran.stderr
    assert registry.tags("team")["finetune-cpu"] == first["digest"]
    assert (pulled(), is_signed(registry, cosign_key, released)) == ((first_commit, "32"), True)
    subprocess.run([engine.name, "rmi", "--no-prune", released], capture_output=True)
