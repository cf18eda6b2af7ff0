"""Real training on two ranks of the CPU image. Faults come from signals, and from an image with a hook added."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox, pick_engine
from opbake.pipeline.evidence.report import Report
from opbake.verify.device_checks import conclude
from opbake.verify.device_options import DeviceOptions, DeviceRun
from opbake.verify.expectation import Expectation
from opbake.verify.judge import judge
from opbake.verify.observations import Evidence
from opbake.verify.probing import probe
from opbake.verify.rules.soak_checks import summary
from opbake.verify.runners import ImageRunner
from opbake.verify.soaking import soak
from opbake.verify.training_config import TrainingConfig
from tests.full.stacks import with_accelerate_alone, with_transformers
from tests.support.cli import checks, failing
from tests.support.images import build_image
from tests.support.processes import Running, containers_of, processes_with, wait_until

PACKAGES = "/opt/opbake/venv/lib/python3.11/site-packages"
ENGINE = "deepspeed/runtime/engine.py"
MARK = uuid.uuid4().hex
# Well above any one pause of a sound run on a busy machine.
STALL = 20
# From its tenth step on, rank 1 runs $FAULT before the engine's method $FAULT_IN. Every rank runs $EVERYWHERE once.
HOOK = """
import os, time, torch

def _with_fault(method):
    def faulty(self, *arguments, **options):
        arguments = list(arguments)
        if os.environ["RANK"] == "1" and self.global_steps >= 9:
            if self.global_steps == 9:
                print("fault at", time.time(), flush=True)
            exec(os.environ.get("FAULT", ""))
        return method(self, *arguments, **options)
    return faulty

leak, _name = [], os.environ.get("FAULT_IN", "backward")
setattr(DeepSpeedEngine, _name, _with_fault(getattr(DeepSpeedEngine, _name)))
exec(os.environ.get("EVERYWHERE", ""))
"""
FSDP = "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nfsdp_config:\n  fsdp_version: {}\n"
BY_ACCELERATE = {
    "zero2": ("distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}", "ZeRO 2 with AdamW"),
    "offload": (
        "distributed_type: DEEPSPEED\nmixed_precision: bf16\n"
        "deepspeed_config: {zero_stage: 3, offload_optimizer_device: cpu, offload_param_device: cpu}",
        "ZeRO 3 with AdamW, offload_optimizer cpu, offload_param cpu",
    ),
    "ddp": ("distributed_type: MULTI_GPU", "DDP"),
}


@pytest.fixture(scope="module")
def hooked(builder, cpu):
    recipe = f"FROM {cpu['image']}\nUSER 0\nCOPY hook /\nRUN cat /hook >> {PACKAGES}/{ENGINE}\nENV TEST_MARK={MARK}"
    image = build_image(builder, recipe, {"hook": HOOK})
    yield image
    subprocess.run([builder.name, "rmi", image.id], capture_output=True)


def log_in(folder):
    path = folder / "soak.log"
    return path.read_text() if path.exists() else ""


def assert_nothing_is_left(engine, pid):
    assert (containers_of(engine, pid), processes_with(MARK, "environ")) == ([], {})


def blamed_on_rank_1(report, since=None):
    """Return the message, once it is known that the report came in time and with each rank's stack."""
    folder = Path(report["soak"]["evidence"])
    since = since or float(log_in(folder).partition("fault at ")[2].split()[0])
    saved = (folder / "rank-1.stack").stat().st_mtime
    print(f"named after {report['told_at'] - since:.1f} s, and ended after {report['ended'] - since:.1f} s")
    # The end also waits for the engine, which another build on the machine can hold up.
    assert max(report["told_at"], saved) - since < STALL + 15
    assert report["told"].startswith("rank 1 failed first")
    assert (failing(report), report["soak"]["failed_first"]) == ({"soak"}, [1])
    assert "soaked" not in report["proof"].values()
    assert all("step_loop.py" in (folder / f"rank-{rank}.stack").read_text() for rank in (0, 1))
    return checks(report)["soak"]["message"]


class Verifying(Running):
    """The whole command."""

    def __init__(self, engine, folder, *options):
        self.engine, self.evidence = engine, folder / "evidence"
        common = ["--engine", engine.name, "--json", "--ranks", 2, "--stall", STALL, "--evidence", self.evidence]
        super().__init__(folder, "verify", *common, *options, env={"TEST_MARK": MARK})

    def training_rank(self):
        self.until(lambda: "fault at" in log_in(self.evidence))
        (pid,) = (pid for pid, words in processes_with(MARK, "environ").items() if "opbake-rank-1" in words)
        # The sampler must have seen it train, as a killed rank cannot be asked.
        time.sleep(2)
        return pid

    def report(self):
        ran, ended = self.finish(), time.time()
        print(log_in(self.evidence), ran.stdout, ran.stderr)
        assert ran.status == (0 if ran.json["ok"] else 1)
        assert_nothing_is_left(self.engine, self.pid)
        return ran.json | {"ended": ended, "told": ran.stderr.splitlines()[-1], "told_at": self.stderr.stat().st_mtime}


@pytest.fixture
def endless(builder, hooked, tmp_path):
    with Verifying(builder, tmp_path, hooked.id, "--python=python3", "--op=fused_adam", "--soak=1h") as run:
        yield run


@pytest.fixture(scope="module")
def probed(builder, hooked):
    expected = Expectation.of_labels(hooked.labels)
    facts = probe(ImageRunner(builder, hooked, "python3", Sandbox.STRICT), expected)
    return Evidence(facts, expected, facts)


@pytest.fixture
def soaked(builder, hooked, probed, tmp_path):
    """Run only the soak, of an image that was probed once. It takes a fraction of the whole command's time."""

    told = {}

    def tell(stage):
        told.update(told=stage, told_at=time.time())

    def report(seconds=1, config='{"zero_optimization": {"stage": 2}}', whole_trial=False, **fault):
        (tmp_path / "config").write_text(config)
        device_run = DeviceRun(DeviceOptions(False, seconds, 2, STALL), tmp_path / "evidence", on_stage=tell)
        expected = replace(probed.expected, configs=(TrainingConfig.read(tmp_path / "config"),))
        evidence = replace(probed, expected=expected)
        variables = tuple(f"--env={name.upper()}={value}" for name, value in fault.items())
        place = ImageRunner(builder, hooked, "python3", Sandbox.STRICT, variables)
        if whole_trial:
            verdict = conclude(place, evidence, device_run)
        else:
            facts = soak(place, evidence, device_run)
            verdict = replace(judge(replace(evidence, soak=facts)), soak=summary(facts))
        result = Report.of_verdict(verdict).as_json() | told | {"ended": time.time()}
        print(log_in(device_run.folder), checks(result)["soak"])
        assert_nothing_is_left(builder, os.getpid())
        return result

    return report


def ops_soaked(report):
    return {op for op, level in report["proof"].items() if level == "soaked"}


def test_a_sound_run_passes_and_proves_only_the_op_that_it_used(builder, cpu, tmp_path):
    with Verifying(builder, tmp_path, cpu["image"], "--soak", "10s") as run:
        report = run.report()
    assert (report["ok"], report["causes"]) == (True, [])
    assert report["proof"] == {"fused_adam": "soaked", "cpu_adam": "computed", "deepspeed_shm_comm": "computed"}
    assert [soaked_run["title"] for soaked_run in report["soak"]["runs"]] == ["ZeRO 2 with AdamW", "ZeRO 3 with AdamW"]
    assert checks(report)["soak cpu_adam"]["status"] == "skip"
    assert {path.name for path in run.evidence.iterdir()} == {"soak.log", ".opbake-output"}


def test_requiring_soaked_adds_what_each_op_needs(builder, cpu, tmp_path):
    with Verifying(builder, tmp_path, cpu["image"], "--soak", "3s", "--require", "soaked") as run:
        report = run.report()
    assert (report["ok"], set(report["proof"].values())) == (True, {"soaked"})


def test_an_op_that_the_config_names_and_training_never_calls_is_not_soaked(soaked):
    swap = "DeepSpeedEngine._configure_basic_optimizer = lambda self, parameters: torch.optim.AdamW(parameters)"
    report = soaked(config='{"optimizer": {"type": "Adam"}}', everywhere=swap)
    assert (checks(report)["soak"]["status"], ops_soaked(report)) == ("pass", set())


@pytest.mark.parametrize(
    ("config", "title", "ops"),
    [
        (json.dumps({"optimizer": {"type": "SGD"}, "zero_optimization": {"stage": 1}}), "ZeRO 1 with SGD", set()),
        (FSDP.format(1), "FSDP 1", set()),
        (FSDP.format(2), "FSDP 2", set()),
    ],
    ids=["sgd", "fsdp1", "fsdp2"],
)
def test_a_config_says_how_to_train(soaked, config, title, ops):
    report = soaked(config=config)
    assert (report["ok"], [soaked_run["title"] for soaked_run in report["soak"]["runs"]]) == (True, [title])
    assert ops_soaked(report) == ops


def test_accelerates_config_needs_accelerate(soaked):
    report = soaked(config=BY_ACCELERATE["ddp"][0])
    assert (failing(report), "the image has no accelerate" in checks(report)["soak"]["message"]) == ({"soak"}, True)


@pytest.mark.parametrize(
    ("stack", "names", "ops"),
    [(with_transformers, [*BY_ACCELERATE], {"fused_adam", "cpu_adam"}), (with_accelerate_alone, ["ddp"], set())],
    ids=["Trainer", "Accelerator"],
)
def test_accelerates_configs_are_soaked_through_it(builder, stack, names, ops, tmp_path):
    for name in names:
        (tmp_path / f"{name}.yaml").write_text(BY_ACCELERATE[name][0])
    configs = [f"--config={tmp_path / name}.yaml" for name in names]
    with Verifying(builder, tmp_path, stack(builder)["image"], "--soak=3s", "--stall=2m", *configs) as run:
        report = run.report()
    assert (failing(report), ops_soaked(report)) == (set(), ops)
    assert [soaked_run["title"] for soaked_run in report["soak"]["runs"]] == [BY_ACCELERATE[name][1] for name in names]


@pytest.mark.parametrize(
    ("number", "told"),
    [
        (signal.SIGSTOP, "was stopped by a signal"),
        (signal.SIGKILL, "was killed by SIGKILL"),
        (signal.SIGABRT, "aborted with SIGABRT"),
    ],
    ids=["stopped", "killed", "aborted"],
)
def test_a_signalled_rank_is_named_in_time(endless, number, told):
    os.kill(endless.training_rank(), number)
    sent = time.time()
    assert told in blamed_on_rank_1(endless.report(), sent)


@pytest.mark.parametrize(
    ("method", "fault", "told"),
    [
        ("backward", "time.sleep(3600)", f"in step 10 (backward): it stalled for {STALL} s"),
        ("step", "time.sleep(3600)", f"in step 10 (optimizer): it stalled for {STALL} s"),
        ("forward", "self.module.head[1].bias.data.fill_(torch.nan)", "its loss is nan"),
        ("backward", "arguments[0] = arguments[0] * torch.nan", "its gradient is not finite"),
        ("step", "self.basic_optimizer.param_groups[0]['params'][0].data.fill_(torch.nan)", "share of the optimizer"),
    ],
    ids=["hang", "hang in the optimizer", "NaN loss", "NaN gradient", "NaN weights"],
)
def test_a_rank_that_hangs_or_yields_nan_is_named_in_time(soaked, method, fault, told):
    assert told in blamed_on_rank_1(soaked(3600, fault=fault, fault_in=method))


def test_a_failure_is_explained_from_its_log(soaked, tmp_path):
    error = "CUDA error: an illegal memory access was encountered"
    report = soaked(3600, whole_trial=True, fault=f"raise RuntimeError('{error}')")
    assert f"raised RuntimeError: {error}" in blamed_on_rank_1(report)
    assert "illegal" in report["causes"][0]["id"]
    assert error in log_in(tmp_path / "evidence").splitlines()[report["causes"][0]["line"] - 1]


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ({"fault": "self.module.head[1].weight.data.mul_(1.1)", "fault_in": "forward"}, "the ranks disagree in step"),
        ({"fault": "leak.append(torch.ones(1 << 20))"}, "host memory creeps on rank 1"),
        ({"everywhere": "import deepspeed.ops.adam as a; a.FusedAdam.step = lambda self: None"}, "loss does not fall"),
    ],
    ids=["disagreement", "leak", "no updates"],
)
def test_a_run_that_ends_can_still_be_unsound(soaked, fault, told):
    report = soaked(**fault)
    assert (failing(report), ops_soaked(report)) == ({"soak"}, set())
    assert told in checks(report)["soak"]["message"]


def test_a_frozen_container_is_noticed_from_outside(endless, builder):
    endless.training_rank()
    subprocess.run([builder.name, "pause", *containers_of(builder, endless.pid)], check=True)
    assert f"no sign of life for {STALL + 3} s" in checks(endless.report())["soak"]["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_interrupting_opbake_ends_the_soak(endless, builder, number):
    endless.training_rank()
    endless.signal(number)
    assert endless.finish().status == 130
    assert_nothing_is_left(builder, endless.pid)


def test_the_soak_ends_by_itself_when_opbake_and_its_helpers_are_killed(endless, builder, hooked):
    endless.training_rank()
    endless.kill_with_helpers()
    wait_until(lambda: not processes_with(MARK, "environ"), 60)
    assert pick_engine(builder.name).run(hooked.id, ["true"], Sandbox.STRICT).ok
    assert_nothing_is_left(builder, endless.pid)


def test_a_virtualenv_soaks_and_is_watched_too(builder, hooked, tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("The image's packages are for Python 3.11.")
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    container = subprocess.check_output([builder.name, "create", hooked.id], text=True).strip()
    try:
        subprocess.run([builder.name, "cp", f"{container}:{PACKAGES}", venv / "lib/python3.11"], check=True)
    finally:
        subprocess.run([builder.name, "rm", container], check=True)

    with Verifying(builder, tmp_path, "--python", venv, "--soak=1h") as run:
        rank = run.training_rank()
        scratch = Path(f"/proc/{rank}/cwd").readlink()
        buffers = {
            line.split()[-1] for line in Path(f"/proc/{rank}/maps").read_text().splitlines() if "/dev/shm/" in line
        }
        os.kill(rank, signal.SIGSTOP)
        sent = time.time()
        assert "was stopped" in blamed_on_rank_1(run.report(), sent)
    assert buffers
    assert not any(Path(path).exists() for path in (scratch, *buffers))
