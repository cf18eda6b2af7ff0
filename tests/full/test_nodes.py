"""A soak across the two nodes of a real Slurm: who is blamed, and how it ends. The ranks use gloo."""

import contextlib
import json
import os
import pickle
import signal
import sys
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from opbake.host.apptainer import Apptainer
from opbake.host.engines import Sandbox
from opbake.model.ops import OPS
from opbake.verify.expectation import Expectation
from opbake.verify.probing import probe
from opbake.verify.runners import ImageRunner
from opbake.verify.training_config import TrainingConfig
from tests.support.cli import checks, failing
from tests.support.clusters import apptainer_path, slurm_cluster
from tests.support.finetune import finetune_sif
from tests.support.processes import processes_with, wait_until

STALL = 20
# The whole command, except that the checks on the login node are made once for all tests.
PROBED_OPBAKE = """
import pickle, signal, sys
from opbake import cli
from opbake.verify import Evidence, ImageRunner, Sandbox, conclude, sif
from opbake.verify.facts import Facts
with open(sys.argv.pop(1), "rb") as file:
    expected, answer = pickle.load(file)
evidence = Evidence(Facts.parse(answer, ""), expected)
def verify_image(engine, image, python, expected, device_run):
    return conclude(ImageRunner(engine, image, "python3", Sandbox.STRICT), evidence, device_run)
sif.verify_image = verify_image
signal.signal(signal.SIGINT, signal.default_int_handler)
cli.main()
"""


@pytest.fixture(scope="module")
def sif(tmp_path_factory):
    return finetune_sif(tmp_path_factory.mktemp("finetune"))[1]


@pytest.fixture(scope="module")
def probed(sif, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    (folder / "config.json").write_text('{"zero_optimization": {"stage": 2}}')
    expected = Expectation(ops=(OPS["deepspeed_shm_comm"],), configs=(TrainingConfig.read(folder / "config.json"),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", apptainer_path())
        apptainer = Apptainer()
        runner = ImageRunner(apptainer, apptainer.inspect(sif), "python3", Sandbox.STRICT)

        def run_and_store(*arguments):
            finished = runner.run(*arguments)
            (folder / "evidence").write_bytes(pickle.dumps((expected, finished.stdout)))
            return finished

        probe(SimpleNamespace(run=run_and_store), expected)
    return folder / "evidence"


@pytest.fixture
def slurm(tmp_path):
    with slurm_cluster(tmp_path) as cluster:
        yield cluster


class Soaking:
    def __init__(self, slurm, command, env):
        self.slurm, self.mark = slurm, uuid.uuid4().hex
        self.evidence, self.stdout, self.stderr = (slurm.folder / name for name in ("evidence", "stdout", "stderr"))
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            command = [*command, "--json", f"--stall={STALL}", f"--evidence={self.evidence}"]
            self.process = slurm.start(*command, env=env | {"TEST_MARK": self.mark}, stdout=stdout, stderr=stderr)

    def until(self, condition):
        def checked():
            assert self.process.poll() is None, self.stderr.read_text()
            return condition()

        return wait_until(checked)

    def processes(self, word=""):
        found = processes_with(self.mark, "environ")
        return [pid for pid, words in found.items() if not word or word in words]

    def rank(self, number):
        """Wait for a rank to start, and return its process."""
        return self.until(lambda: self.processes(f"opbake-rank-{number}"))[0]

    def joined_rank(self, number):
        pid = self.rank(number)
        self.until(lambda: sum(target.startswith("socket:") for target in open_files(pid)) > 1)
        return pid

    def on_node(self, name):
        return set(self.processes()) & set(processes_with(f"SLURMD_NODENAME={name}", "environ"))

    def signal_opbake(self, number):
        (pid,) = (pid for pid in self.processes(PROBED_OPBAKE) if Path(f"/proc/{pid}/comm").read_text() != "nsenter\n")
        os.kill(pid, number)

    def finish(self, within, jobs=()):
        """Wait for the end, which must leave nothing behind, and return the JSON."""
        self.process.wait(within)
        print(self.stderr.read_text(), self.stdout.read_text())
        wait_until(lambda: not self.processes() and self.slurm.jobs() == list(jobs), 15)
        return json.loads(self.stdout.read_text() or "{}")

    def stacks(self):
        return [path.read_text() for path in sorted(self.evidence.glob("rank-*.stack"))]


def open_files(pid):
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            yield str(path.readlink())


@pytest.fixture
def start(slurm, sif, probed):
    def start(soak="1h", ranks=1, **env):
        options = [f"--soak={soak}", "--nodes=2", f"--ranks={ranks}"]
        return Soaking(slurm, [sys.executable, "-c", PROBED_OPBAKE, probed, "verify", sif, *options], env)

    return start


def allocate(slurm, *options):
    granted = slurm.run("salloc", "--no-shell", "--nodes=2", *options)
    assert granted.returncode == 0, granted.stderr
    return slurm.jobs()[-1]


def blamed(report):
    assert failing(report) == {"soak"}
    return report["soak"]["failed_nodes"], report["soak"]["failed_first"], checks(report)["soak"]["message"]


def test_a_stopped_rank_is_named_with_its_node(start):
    run = start(ranks=2)
    os.kill(run.joined_rank(3), signal.SIGSTOP)
    nodes, ranks, message = blamed(run.finish(within=STALL + 40))
    assert (nodes, ranks) == (["node2"], [3])
    assert "rank 3 on node2 failed first" in message and "was stopped by a signal" in message
    assert ["step_loop.py" in stack for stack in run.stacks()] == [True] * 4


def test_a_killed_rank_ends_it_and_the_users_allocation_stays(start, slurm):
    job = allocate(slurm, "--ntasks-per-node=4")
    run = start(SLURM_JOB_ID=job, SLURM_NTASKS="8", SLURM_NTASKS_PER_NODE="4", SLURM_LABELIO="1")
    os.kill(run.rank(1), signal.SIGKILL)
    nodes, ranks, message = blamed(run.finish(within=40, jobs=[job]))
    assert (nodes, ranks, "was killed by SIGKILL" in message, len(run.stacks())) == (["node2"], [1], True, 2)
    assert job + ".0" not in slurm.run("squeue", "--steps").stdout


@pytest.mark.parametrize(
    ("fault", "told"),
    [(signal.SIGSTOP, f"node2 gave no sign of life for {STALL + 3} s"), (signal.SIGKILL, "node2 lost its")],
    ids=["frozen", "killed"],
)
def test_a_lost_node_is_named_and_its_ranks_last_stack_is_kept(start, fault, told):
    run = start()
    run.rank(1)
    time.sleep(8)
    for pid in run.on_node("node2"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, fault)
    nodes, ranks, message = blamed(run.finish(within=STALL + 50))
    assert (nodes, ranks, told in message) == (["node2"], [1], True)
    assert [" in <module>" in stack or "rank.py" in stack for stack in run.stacks()] == [True, True]


def test_a_node_whose_slurm_daemon_has_frozen_too_does_not_hold_up_the_report(start):
    run = start()
    run.rank(1)
    frozen = run.on_node("node2")
    frozen |= {int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]) for pid in frozen}
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    run.process.wait(STALL + 60)
    for pid in frozen:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    assert blamed(run.finish(within=1))[:2] == (["node2"], [1])


def test_a_node_that_slurm_takes_down_is_named(start, slurm):
    run = start()
    run.rank(1)
    slurm.run("scontrol", "update", "nodename=node2", "state=down", "reason=test")
    nodes, ranks, message = blamed(run.finish(within=40))
    assert (nodes, ranks, "as a failed node" in message) == (["node2"], [1], True)


def test_scancel_ends_it_and_blames_no_rank(start, slurm):
    run = start()
    run.rank(1)
    slurm.run("scancel", *slurm.jobs())
    error = run.finish(within=30)["error"]
    assert (run.process.returncode, error["code"], "CANCELLED" in error["message"]) == (3, "job-ended", True)


@pytest.mark.parametrize(
    ("number", "is_inside"), [(signal.SIGINT, False), (signal.SIGINT, True), (signal.SIGKILL, False)]
)
def test_ending_opbake_ends_its_job_and_no_other(start, slurm, number, is_inside):
    jobs = [allocate(slurm)] if is_inside else []
    run = start(**({"SLURM_JOB_ID": jobs[0]} if is_inside else {}))
    scratch = Path(f"/proc/{run.rank(1)}/cwd").readlink()
    run.signal_opbake(number)
    run.finish(within=20, jobs=jobs)
    if number == signal.SIGINT:
        assert (run.process.returncode, scratch.exists()) == (130, False)


def test_ctrl_c_in_the_queue_withdraws_the_job(start, slurm):
    job = allocate(slurm, "--exclusive")
    run = start()
    run.until(lambda: "queued and waiting" in run.stderr.read_text())
    run.signal_opbake(signal.SIGINT)
    run.finish(within=20, jobs=[job])


def test_after_a_long_queue_sockets_beside_an_adapter_fail_the_fabric(start, slurm, tmp_path):
    port = tmp_path / "stand-in-sysfs/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    job = allocate(slurm, "--exclusive")
    run = start("1s", APPTAINER_BIND=f"{port.parents[3]}:/sys/class", NCCL_IB_HCA="mlx5", PYTHONPATH=str(tmp_path))
    run.until(lambda: "queued and waiting" in run.stderr.read_text())
    time.sleep(STALL + 5)
    slurm.run("scancel", job)
    variables = Path(f"/proc/{run.rank(1)}/environ").read_text().split("\0")
    assert "NCCL_IB_HCA=mlx5" in variables
    assert not any(variable.startswith("PYTHONPATH=") for variable in variables)
    report = run.finish(within=600)
    assert (failing(report), checks(report)["soak"]["status"]) == ({"fabric"}, "pass")
    assert "node1 has RDMA on mlx5_0:1" in checks(report)["fabric"]["message"]
    assert report["soak"]["bus_bandwidth"] > 0


def test_what_slurm_refuses_is_a_clear_error(start):
    error = start(SLURM_PARTITION="absent").finish(within=60)["error"]
    assert (error["code"], "partition" in error["message"]) == ("slurm-failed", True)


def test_a_sif_that_only_the_login_node_has_is_a_clear_error(slurm, sif, probed, tmp_path):
    local = tmp_path / "local"
    local.mkdir()
    private = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" "$1"; shift; exec "$@"', sif.parent, local]
    command = [sys.executable, "-c", PROBED_OPBAKE, probed, "verify", local / sif.name, "--soak=1h", "--nodes=2"]
    error = Soaking(slurm, [*private, *command], {}).finish(within=60)["error"]
    assert (error["code"], "on node1, node2" in error["message"]) == ("sif-not-shared", True)
