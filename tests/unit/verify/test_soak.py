"""The host's side of a soak, on facts written out here. tests/full shows it on real training."""

import json
import sys
import time

import pytest

from opbake.guest.soak import vendor
from opbake.guest.soak.soak_request import EVENT_MARK, MONITOR_SECONDS
from opbake.host.process import capture
from opbake.model.accelerators import ACCELERATORS
from opbake.model.choices import Required
from opbake.model.errors import BadInput
from opbake.verify.device_options import DeviceOptions, DeviceRun
from opbake.verify.soak import recording
from opbake.verify.soak.blame import blame
from opbake.verify.soak.health import fault_in
from opbake.verify.soak.measurements import RankState, RunEnd, RunFacts, Sample
from opbake.verify.soak.recording import Recorder
from opbake.verify.soak.runs import plan_runs
from opbake.verify.training_config import TrainingConfig

MIB = 1 << 20
RESET = {"error": "RuntimeError: Connection reset by peer", "failed_at": 1}
NAN = {"error": "its loss is nan", "not_finite": True}


def outcome(*changes, trouble="failure"):
    usual = {"step": 70, "phase": "backward", "collectives": 500}
    return RunEnd(trouble=trouble, ranks=[RankState(**usual | change) for change in changes])


@pytest.mark.parametrize(
    ("ranks", "first", "told"),
    [
        ([RESET, RESET, {"status": -9}], (2,), "was killed by SIGKILL"),
        ([RESET | {"status": -6}, {"status": -11}], (1,), "died of SIGSEGV"),
        ([{}, {"status": 0}], (1,), "exited with status 0"),
        ([RESET | {"failed_at": 2}, {"error": "ValueError: x", "failed_at": 1.5}], (1,), "raised ValueError: x"),
        ([RESET | {"phase": "forward"}, {"stopped": True}], (1,), "was stopped"),
        ([{}, {"step": 69, "phase": "all-reduce"}, {}], (1,), "in step 69 (all-reduce): it stalled for 30 s"),
        ([{}, {}, {"collectives": 499}], (2,), "stalled"),
        ([{"collectives": None}, {"in_kernel": True}], (1,), "inside the kernel"),
        ([{"collectives": None}, {}], (), "none is behind the others"),
        ([NAN, NAN | {"own_fault": True, "failed_at": 9}], (1,), "yielded NaN"),
        ([NAN | {"step": 71}, NAN], (1,), "yielded NaN"),
        ([NAN, NAN], (), "every rank yielded NaN"),
    ],
)
def test_the_first_rank_to_fail_is_told_from_its_peers(ranks, first, told):
    found = blame(outcome(*ranks), 30)
    assert (found.ranks, told in found.message) == (first, True), found.message


def fault(ranks=3, steps=80, **curves):
    usual = {
        "loss": lambda rank, step: 1 + 3 / step,
        "witness": lambda rank, step: step + rank * 1e-6,
        "host_bytes": lambda rank, step: (300 + step % 7 * 20) * MIB,
        "device_bytes": lambda rank, step: 900 * MIB,
    }
    samples = [
        [Sample(rank=r, step=s, **{key: f(r, s) for key, f in (usual | curves).items()}) for s in range(1, steps + 1)]
        for r in range(ranks)
    ]
    return fault_in(RunFacts(None, 30, samples, outcome(*[{"calls": {}}] * ranks, trouble="")))


@pytest.mark.parametrize(
    ("curves", "ranks", "told"),
    [
        ({"loss": lambda rank, step: 4}, (), "does not fall"),
        ({"loss": lambda rank, step: 4 - step / 20 if step < 50 else 9}, (), "does not fall"),
        ({"loss": lambda rank, step: float("nan")}, (), "does not fall"),
        ({"witness": lambda rank, step: 1.01 if rank == 2 and step > 40 else 1}, (2,), "disagree in step 41"),
        ({"ranks": 2, "witness": lambda rank, step: 1 + rank}, (), "disagree"),
        ({"device_bytes": lambda rank, step: step * MIB if rank == 1 else 0}, (1,), "device memory creeps"),
        ({"steps": 0}, (), "without the measurements"),
    ],
)
def test_an_unsound_run(curves, ranks, told):
    found = fault(**curves)
    assert (found.ranks, told in found.message) == (ranks, True), found.message


@pytest.mark.parametrize(
    "sizes", [lambda step: min(step, 20) * 50, lambda step: 500 * (step > 50), lambda step: step % 9 * 99]
)
def test_warming_up_one_jump_and_a_sawtooth_are_no_creep(sizes):
    assert fault(host_bytes=lambda rank, step: sizes(step) * MIB) is None


def plan(tmp_path, config=None, ops=("fused_adam", "cpu_adam"), required=Required.LOADED):
    if config:
        (tmp_path / "config").write_text(config if isinstance(config, str) else json.dumps(config))
    return plan_runs([TrainingConfig.read(tmp_path / "config")] if config else [], ops, ACCELERATORS["cuda"], required)


@pytest.mark.parametrize(
    ("ops", "how"),
    [(["cpu_adam", "fused_adam"], "AdamW"), (["cpu_lion"], "Lion, offload_optimizer cpu"), (["utils"], "torch AdamW")],
)
def test_by_default_both_stages_run_with_an_op_that_the_image_has(tmp_path, ops, how):
    assert [run.title for run in plan(tmp_path, ops=ops)] == [f"ZeRO 2 with {how}", f"ZeRO 3 with {how}"]


def test_requiring_soaked_adds_a_run_for_each_op_left_over(tmp_path):
    runs = plan(tmp_path, ops=["fused_adam", "fused_lamb", "cpu_adam", "async_io"], required=Required.SOAKED)
    assert [run.ops for run in runs[2:]] == [("cpu_adam",), ("fused_lamb",), ("cpu_adam", "async_io")]


def test_a_config_gives_its_optimizer_stage_offload_and_precision_and_nothing_of_the_users_machine(tmp_path):
    offload = {"device": "nvme", "nvme_path": "/mnt/mine"}
    zero = {"stage": 3, "offload_optimizer": offload, "offload_param": {"device": "auto"}}
    config = {"optimizer": {"type": "Lion", "params": {"lr": "auto"}}, "fp16": {"enabled": True}}
    (run,) = plan(tmp_path, config | {"zero_optimization": zero})
    assert (run.title, run.precision) == ("ZeRO 3 with Lion, offload_optimizer nvme", "fp16")
    assert not {"auto", "/mnt/mine"} & set(json.dumps(run.settings).split('"'))


def test_an_fsdp_config_soaks_without_deepspeed(tmp_path):
    fsdp = "{fsdp_sharding_strategy: SHARD_GRAD_OP, fsdp_offload_params: true}"
    (run,) = plan(tmp_path, f"distributed_type: FSDP\nmixed_precision: bf16\nfsdp_config: {fsdp}")
    assert (run.framework, run.precision, run.ops) == ("fsdp1", "bf16", ())
    assert (run.settings["reshard"], run.settings["offload"]) == (False, True)


def test_an_optimizer_that_cannot_train_the_model_is_refused(tmp_path):
    with pytest.raises(BadInput, match="LBFGS"):
        plan(tmp_path, {"optimizer": {"type": "LBFGS"}})


@pytest.fixture
def recorder(tmp_path):
    (tmp_path / "out").mkdir()
    with (tmp_path / "out/soak.log").open("w") as log:
        yield Recorder(
            DeviceRun(DeviceOptions(stall_seconds=3), tmp_path / "out"), log, 2, {"hl-smi"}, start_seconds=60
        )


def send(recorder, **event):
    recorder.read((EVENT_MARK + json.dumps(event)).encode())


def test_an_image_cannot_choose_where_a_file_goes(recorder, tmp_path):
    for name in ("../escaped", str(tmp_path / "escaped"), "soak.log", "hl-smi"):
        send(recorder, kind="vendor", name=name, text="\x1b[2Jtext")
    for rank in (1, 2, 10**9):
        send(recorder, kind="stack", rank=rank, text="x" * 3 * MIB)
    sizes = {path.name: path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()}
    assert sizes == {"soak.log": 0, "hl-smi.txt": 4, "rank-1.stack": MIB}


def test_the_log_and_the_samples_have_an_end(recorder, tmp_path):
    for step in range(1000):
        send(recorder, kind="log", text="x" * 100_000)
        send(recorder, kind="sample", rank=0, step=step, loss=1, witness=1, host_bytes=0, device_bytes=0)
    assert recorder.why_stop() == ""
    assert (tmp_path / "out/soak.log").stat().st_size < recording.MAX_LOG_BYTES + MIB
    assert len(recorder.samples[0]) == 400


@pytest.mark.parametrize("event", ["{", "[" * 100_000, '{"kind": "stack", "rank": "../x", "text": ""}'], ids=len)
def test_a_malformed_event_ends_the_run(recorder, event):
    recorder.read((EVENT_MARK + event).encode())
    assert "malformed" in recorder.why_stop()


def test_a_watchdog_that_falls_silent_is_ended_from_outside(recorder):
    script = f"import time; print({EVENT_MARK + json.dumps({'kind': 'tick'})!r}, flush=True); time.sleep(600)"
    assert capture([sys.executable, "-c", script], watcher=recorder).stop_reason == "no sign of life for 6 s"


def test_a_line_with_no_end_is_cut_off(recorder):
    script = f"import time; print({EVENT_MARK!r} + 'x' * (5 << 20), end='', flush=True); time.sleep(600)"
    assert capture([sys.executable, "-c", script], watcher=recorder).stop_reason == "its answer is malformed"


def test_a_monitor_that_hangs_does_not_hold_up_the_others(tmp_path):
    """`echo` and `sleep` are stand-ins for a vendor's tools."""
    started = time.monotonic()
    outputs = vendor.Monitors([["sleep", "600"], ["echo", "card 0"], ["no-such-smi"]], tmp_path).outputs()
    assert time.monotonic() - started < MONITOR_SECONDS + 30
    assert list(outputs) == ["sleep", "echo"]
    assert "no answer" in outputs["sleep"]
    assert "\ncard 0\n" in outputs["echo"]


def test_each_cards_vendor_log_is_kept(tmp_path):
    for card in "01":
        (tmp_path / card).mkdir()
        (tmp_path / card / "dfa_log.txt").write_text(f"first fault of {card}\n" + "x" * MIB)
    text = vendor.read_logs(tmp_path, "dfa_log.txt")
    assert "first fault of 0" in text and "first fault of 1" in text and len(text) < MIB / 2
