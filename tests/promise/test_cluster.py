"""The finetune example, from `build --sif` to training on a real Slurm with two nodes."""

import json
import os
import shutil
from pathlib import Path

import pytest

from opbake.host.engines import pick_engine
from tests.support.cli import COMMAND, checks, opbake
from tests.support.clusters import slurm_cluster
from tests.support.finetune import EXAMPLES, finetune_sif, with_apptainer
from tests.support.images import shell


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return finetune_sif(tmp_path_factory.mktemp("finetune"))


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def test_the_sif_passed_the_images_checks_and_is_reused(built):
    report, sif = built
    statuses = {title: check["status"] for title, check in checks(report["sif"]).items()}
    assert (statuses["prebuilt fused_adam"], statuses["user"], statuses["start"]) == ("pass", "pass", "pass")
    written = sif.stat().st_mtime_ns
    again = opbake("build", "--accel=cpu", "--sif", "--json", cwd=sif.parents[2], env=with_apptainer())
    assert (again.json["targets"][0]["reused"], sif.stat().st_mtime_ns) == (True, written)


def test_a_login_shell_finds_the_launcher(built):
    script = "bash -lc 'command -v torchrun'; env -i bash -lc 'command -v torchrun; echo $DS_ACCELERATOR'"
    assert shell(pick_engine(), built[0]["image"], script).split() == [*["/opt/opbake/venv/bin/torchrun"] * 2, "cpu"]


def test_it_trains_from_its_sbatch_script(built, slurm, tmp_path):
    script = EXAMPLES / "clusters/apptainer.sbatch"
    submitted = slurm.run("sbatch", "--wait", "--output=job.log", script, built[1], "--steps=10", cwd=tmp_path)
    log = (tmp_path / "job.log").read_text()
    assert (submitted.returncode, "Trained on 2 rank(s)" in log) == (0, True), log
    assert (tmp_path / "model/config.json").exists()


def test_the_soak_passes_on_two_nodes_whatever_the_hosts_pythonpath_holds(built, slurm, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/einops.py").write_text("raise SystemExit('This is the host\\'s.')")
    command = [*COMMAND, "verify", built[1], "--soak=5s", "--nodes=2", "--ranks=1", "--json"]
    ran = slurm.run(*command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "mine")})
    assert ran.returncode == 0, ran.stderr + ran.stdout
    found = checks(json.loads(ran.stdout))
    assert (found["soak"]["status"], found["fabric"]["status"], slurm.jobs()) == ("pass", "pass", [])
    assert (found["host"]["status"], "einops" in found["host"]["message"]) == ("warn", True)


def test_a_missing_apptainer_is_named(built):
    env = os.environ | {"PATH": str(Path(COMMAND[0]).parent)}
    assert not shutil.which("apptainer", path=env["PATH"])
    ran = opbake("verify", built[1], "--json", env=env)
    assert (ran.status, ran.json["error"]["code"]) == (3, "no-apptainer")
