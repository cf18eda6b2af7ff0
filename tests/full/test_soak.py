"""Real training on two ranks of the CPU image. Faults come from signals, and from images with a line added."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from tests.support.cli import checks, failing
from tests.support.images import build_image
from tests.support.processes import Running, containers_of, processes_with, wait_until

PACKAGES = "/opt/opbake/venv/lib/python3.11/site-packages"
ENGINE = f"{PACKAGES}/deepspeed/runtime/engine.py"
# Well above any one pause of a sound run on a busy machine.
STALL = 20
# Has DeepSpeed's engine run the fault's code in rank 1, from its tenth step on.
PATCH = """
import os, time, pathlib, torch

def _with_fault(method):
    def faulty(self, *arguments, **options):
        arguments = list(arguments)
        if os.environ["RANK"] == "1" and self.global_steps >= 9:
            if self.global_steps == 9:
                print("fault at", time.time(), flush=True)
            {code}
        return method(self, *arguments, **options)
    return faulty

leak = []
DeepSpeedEngine.{method} = _with_fault(DeepSpeedEngine.{method})
"""
FSDP = "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nfsdp_config:\n  fsdp_version: {}\n"


class Soak(Running):
    def __init__(self, engine, folder, subject, mark, *options):
        self.engine, self.mark, self.evidence = engine, mark, folder / "evidence"
        common = ["--engine", engine.name, "--json", "--ranks", 2, "--stall", STALL, "--evidence", self.evidence]
        super().__init__(folder, "verify", *subject, *common, *options, env={"TEST_MARK": mark})

    @property
    def log(self):
        return path.read_text() if (path := self.evidence / "soak.log").exists() else ""

    def training_rank(self, number):
        self.until(lambda: "fault at" in self.log)
        (pid,) = (pid for pid, words in processes_with(self.mark).items() if f"opbake-rank-{number}" in words)
        return pid

    def assert_nothing_is_left(self):
        assert (containers_of(self.engine, self.pid), processes_with(self.mark)) == ([], {})

    def report(self):
        ran = self.finish()
        self.ended = time.time()
        print(self.log, ran.stdout, ran.stderr)
        assert ran.status == (0 if ran.json["ok"] else 1)
        self.assert_nothing_is_left()
        return ran.json

    def failure(self, since=None):
        """The message of a soak that rank 1 failed, and that was reported in time."""
        report = self.report()
        since = since or float(self.log.partition("fault at ")[2].split()[0])
        print(f"reported after {self.ended - since:.1f} s")
        assert self.ended - since < STALL + 15
        assert (failing(report), report["soak"]["failed_first"]) == ({"soak"}, [1])
        assert "soaked" not in report["proof"].values()
        assert all("training.py" in self.stack(rank) for rank in (0, 1))
        return checks(report)["soak"]["message"]

    def stack(self, rank):
        return (self.evidence / f"rank-{rank}.stack").read_text()


@pytest.fixture
def soak(builder, cpu, tmp_path):
    def start(*options, code="pass", method="backward", more=""):
        mark = uuid.uuid4().hex
        patched = f"FROM {cpu['image']}\nUSER 0\nCOPY patch /\nRUN cat /patch >> {ENGINE}\n{more}\nENV TEST_MARK={mark}"
        made.append(build_image(builder, patched, {"patch": PATCH.format(code=code, method=method)}).id)
        return Soak(builder, tmp_path, made[-1:], mark, *options)

    made = []
    yield start
    subprocess.run([builder.name, "rmi", *made], capture_output=True)


def test_a_sound_run_passes_and_proves_only_the_op_that_it_used(builder, cpu, tmp_path):
    with Soak(builder, tmp_path, [cpu["image"]], uuid.uuid4().hex, "--soak", "10s") as run:
        report = run.report()
    assert report["ok"]
    assert report["proof"] == {"fused_adam": "soaked", "cpu_adam": "computed", "deepspeed_shm_comm": "computed"}
    assert [each["title"] for each in report["soak"]["runs"]] == ["ZeRO 2 with AdamW", "ZeRO 3 with AdamW"]
    assert checks(report)["soak cpu_adam"]["status"] == "skip"
    assert [path.name for path in run.evidence.iterdir()] == ["soak.log"]


def test_requiring_soaked_adds_what_each_op_needs(soak):
    with soak("--soak", "3s", "--require", "soaked") as run:
        report = run.report()
    assert (report["ok"], set(report["proof"].values())) == (True, {"soaked"})


def test_an_op_that_the_config_names_and_training_never_calls_is_not_soaked(soak, tmp_path):
    (tmp_path / "ds.json").write_text('{"optimizer": {"type": "Adam"}, "zero_optimization": {"stage": 1}}')
    swap = "import torch; FusedAdam = lambda p, adam_w_mode=True, **o: torch.optim.AdamW(p, **o)"
    more = f"RUN echo '{swap}' >> {PACKAGES}/deepspeed/ops/adam/__init__.py"
    with soak("--soak", "1s", "--config", "ds.json", "--require", "soaked", more=more) as run:
        report = run.report()
    assert (failing(report), checks(report)["soak"]["status"]) == ({"require fused_adam"}, "pass")


@pytest.mark.parametrize(
    ("config", "title", "soaked"),
    [
        (
            "distributed_type: DEEPSPEED\nmixed_precision: bf16\n"
            "deepspeed_config: {zero_stage: 3, offload_optimizer_device: cpu, offload_param_device: cpu}",
            "ZeRO 3 with AdamW, offload_optimizer cpu, offload_param cpu",
            {"cpu_adam"},
        ),
        (json.dumps({"optimizer": {"type": "SGD"}, "zero_optimization": {"stage": 1}}), "ZeRO 1 with SGD", set()),
        (FSDP.format(1), "FSDP 1", set()),
        (FSDP.format(2), "FSDP 2", set()),
        ("distributed_type: MULTI_GPU", "DDP", set()),
    ],
    ids=["offload", "sgd", "fsdp1", "fsdp2", "ddp"],
)
def test_a_config_says_how_to_train(soak, tmp_path, config, title, soaked):
    (tmp_path / "config").write_text(config)
    with soak("--soak", "1s", "--config", "config") as run:
        report = run.report()
    assert (report["ok"], [each["title"] for each in report["soak"]["runs"]]) == (True, [title])
    assert {op for op, level in report["proof"].items() if level == "soaked"} == soaked


@pytest.mark.parametrize(
    ("number", "told"),
    [
        (signal.SIGSTOP, "was stopped by a signal"),
        (signal.SIGKILL, "was killed by SIGKILL"),
        (signal.SIGABRT, "aborted with SIGABRT"),
    ],
    ids=["stopped", "killed", "aborted"],
)
def test_a_signalled_rank_is_named_in_time(soak, number, told):
    with soak("--soak", "10m") as run:
        rank = run.training_rank(1)
        # The sampler must have seen it train, as a killed rank cannot be asked.
        time.sleep(2)
        os.kill(rank, number)
        assert told in run.failure(since=time.time())


@pytest.mark.parametrize(
    ("method", "code", "told"),
    [
        ("backward", "time.sleep(3600)", f"in step 10 (backward): it stalled for {STALL} s"),
        ("step", "time.sleep(3600)", f"in step 10 (optimizer): it stalled for {STALL} s"),
        ("forward", "return method(self, *arguments) * torch.nan", "its loss is nan"),
        ("backward", "arguments[0] = arguments[0] * torch.nan", "its gradient is not finite"),
        ("step", "self.basic_optimizer.param_groups[0]['params'][0].data.fill_(torch.nan)", "share of the optimizer"),
    ],
    ids=["hang", "hang in a phase that waits", "NaN loss", "NaN gradient", "NaN weights"],
)
def test_a_rank_that_hangs_or_yields_nan_is_named_in_time(soak, method, code, told):
    with soak("--soak", "10m", code=code, method=method) as run:
        assert told in run.failure()


def test_a_failure_is_explained_from_its_log(soak):
    error = "CUDA error: an illegal memory access was encountered"
    with soak("--soak", "10m", code=f"raise RuntimeError('{error}')") as run:
        assert f"raised RuntimeError: {error}" in run.failure()
        root = run.finish().json["causes"][0]
    assert "illegal" in root["id"]
    assert error in run.log.splitlines()[root["line"] - 1]


@pytest.mark.parametrize(
    ("method", "code", "more", "told"),
    [
        ("forward", "self.module.embed.weight.data.mul_(1.5)", "", "the ranks disagree in step"),
        ("step", "leak.append(torch.ones(1 << 20)) if len(leak) < 1000 else None", "", "memory creeps on rank 1"),
        (
            "step",
            "pass",
            f"RUN echo 'DeepSpeedEngine.step = lambda self: self.zero_grad()' >> {ENGINE}",
            "the loss does not fall",
        ),
    ],
    ids=["disagreement", "leak", "no updates"],
)
def test_a_run_that_ends_can_still_be_unsound(soak, method, code, more, told):
    with soak("--soak", "2s", code=code, method=method, more=more) as run:
        report = run.report()
    assert failing(report) == {"soak"}
    assert told in checks(report)["soak"]["message"]


def test_a_frozen_container_is_noticed_from_outside(soak, builder):
    with soak("--soak", "10m") as run:
        run.training_rank(1)
        subprocess.run([builder.name, "pause", *containers_of(builder, run.pid)], check=True)
        paused = time.time()
        assert "no sign of life" in checks(run.report())["soak"]["message"]
    assert run.ended - paused < STALL + 15


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_ending_opbake_ends_the_soak(soak, builder, number, status):
    with soak("--soak", "10m") as run:
        run.training_rank(1)
        run.signal(number)
        assert run.finish().status == status
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_with(run.mark), 60)
    run.assert_nothing_is_left()


def test_a_virtualenv_soaks_and_is_watched_too(builder, cpu, tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("The image's packages are for Python 3.11.")
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    container = subprocess.check_output([builder.name, "create", cpu["image"]], text=True).strip()
    try:
        subprocess.run([builder.name, "cp", f"{container}:{PACKAGES}", venv / "lib/python3.11"], check=True)
    finally:
        subprocess.run([builder.name, "rm", container], check=True)
    with (venv / "lib/python3.11/site-packages/deepspeed/runtime/engine.py").open("a") as engine:
        engine.write(PATCH.format(code="pass", method="step"))
    scratch = [*Path("/dev/shm").glob("deepspeed*"), *Path("/var/tmp").glob("*.opbake-soak")]

    with Soak(builder, tmp_path / "sound", ["--python", venv], uuid.uuid4().hex, "--soak", "2s") as run:
        assert run.report()["proof"] == {"fused_adam": "soaked"}
    with Soak(builder, tmp_path / "stopped", ["--python", venv], uuid.uuid4().hex, "--soak", "10m") as run:
        os.kill(run.training_rank(1), signal.SIGSTOP)
        assert "was stopped" in run.failure(since=time.time())
    assert [*Path("/dev/shm").glob("deepspeed*"), *Path("/var/tmp").glob("*.opbake-soak")] == scratch
