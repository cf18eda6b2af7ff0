"""One expectation: made from a target, kept in labels, and read back."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.matrix import load_matrix
from opbake.model.errors import BadInput
from opbake.model.ops import OPS
from opbake.model.packages import Extension, UserCheck
from opbake.verify.expectation import Expectation, expectation_labels
from opbake.verify.facts import Facts
from opbake.verify.judge import judge
from opbake.verify.observations import Evidence
from opbake.verify.rules.config_checks import judge_before_build
from opbake.verify.training_config import TrainingConfig
from tests.support.cli import opbake, write_matrix
from tests.support.pinned import TARGETS

RELEASED = Path(__file__).parents[2] / "released"
OFFLOAD = {"train_batch_size": "auto", "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
BY_ACCELERATE = "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 3, offload_optimizer_device: cpu}"
GAUDI = {"accelerator": "gaudi", "torch": "2.6.0", "base": "example.org/gaudi:1"}


def target_with(folder, config, **keys):
    (folder / "config").write_text(config if isinstance(config, str) else json.dumps(config))
    keys = {"accelerator": "cpu", "torch": "2.13.0", "configs": ["config"]} | keys
    return load_matrix(write_matrix(folder, team=keys)).targets[0]


def released_labels(release):
    return json.loads((RELEASED / release / "labels.json").read_text())


def checks_of(expected, **facts):
    return judge(Evidence(Facts(**facts), expected)).checks


def labels_check(labels):
    return next((check for check in checks_of(Expectation.of_labels(labels)) if check.id == "labels"), None)


@pytest.fixture
def target(tmp_path):
    return target_with(tmp_path, OFFLOAD, pip=["six>=1"], checks=[{"name": "long", "run": "true " * 2000}])


@pytest.mark.parametrize("name", TARGETS)
def test_every_kind_of_target_is_read_back_whole(name):
    assert Expectation.of_labels(expectation_labels(TARGETS[name])) == Expectation.of_target(TARGETS[name])


def test_configs_are_read_back_with_no_file(target, tmp_path):
    expected, labels = Expectation.of_target(target), expectation_labels(target)
    (tmp_path / "config").unlink()
    assert Expectation.of_labels(labels) == expected
    assert expected.configs[0].needs.certain == ["cpu_adam"]
    assert max(len(name) + len(text.encode()) for name, text in labels.items()) < 4096


@given(st.text())
def test_any_text_in_a_check_is_read_back(text):
    target = replace(TARGETS["cpu"], checks=(UserCheck(text, ("sh", "-ec", text * 50)),))
    labels = expectation_labels(target)
    assert Expectation.of_labels(labels).checks == target.checks
    assert all(value.isascii() and "\n" not in value for value in labels.values())


def test_more_than_an_image_can_hold_is_refused():
    with pytest.raises(BadInput, match="do not fit"):
        expectation_labels(replace(TARGETS["cpu"], checks=(UserCheck("huge", ("x" * 500_000,)),)))


@pytest.mark.parametrize(
    "holding",
    [
        lambda secret: OFFLOAD | {"comet": {"enabled": True, "api_key": secret}},
        lambda secret: OFFLOAD | {"wandb": {"team": secret}},
        lambda secret: OFFLOAD | {"hub": {"login": [secret]}, "anything": secret},
        lambda secret: OFFLOAD | {"optimizer": {"type": "Adam", "params": {"hubToken": secret}}},
        lambda secret: OFFLOAD | {"checkpoint": {"save_path": f"s3://me:{secret}@bucket/run"}},
        lambda secret: {"hub_token": secret, "deepspeed": OFFLOAD},
        lambda secret: {"distributed_type": "FSDP", "token": secret, "fsdp_config": {"token": secret}},
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "pa$sword", "hf_" + "aB3" * 11])
def test_no_token_in_a_config_is_recorded(tmp_path, holding, secret):
    config = holding(secret)
    if "$" in secret and "optimizer" in config:
        with pytest.raises(BadInput):
            target_with(tmp_path, config)
        return
    assert secret not in json.dumps(expectation_labels(target_with(tmp_path, config)))


def test_an_extensions_source_and_variables_are_not_recorded():
    extension = Extension("fast", "fast @ git+https://me:hunter2@example.org/fast", env={"TOKEN": "hunter2"})
    assert "hunter2" not in json.dumps(expectation_labels(replace(TARGETS["cpu"], extensions=(extension,))))


def test_what_deepspeed_chooses_by_is_recorded_as_written(tmp_path):
    config = OFFLOAD | {
        "scheduler": {"type": "CosineAnnealingWarmRestarts", "params": {"T_0": 5}},
        "communication_data_type": "fp32",
        "comet": {"enabled": "false", "mode": "get_or_create"},
        "hybrid_engine": {"max_out_tokens": "512"},
        "expert_parallel": {"preset_model": "deepseek_v3"},
    }
    assert Expectation.of_target(target_with(tmp_path, config)).configs[0].deepspeed == config


@pytest.mark.parametrize("damage", ["removed", "emptied"])
def test_no_lost_label_goes_unnoticed(target, damage):
    whole = expectation_labels(target)
    for name in whole:
        labels = whole | {name: ""}
        if damage == "removed":
            del labels[name]
        if name.startswith("opbake.expectation"):
            check = labels_check(labels)
            assert (check.status, name in check.message) == ("fail", True)
            assert Expectation.of_labels(labels).ops == target.ops
        else:
            assert Expectation.of_labels(labels) == Expectation.of_target(target)


@pytest.mark.parametrize(
    "change",
    [
        {"opbake.expectation": "garbage"},
        {"opbake.expectation": '{"format": 2, "parts": 1, "sha256": ""}'},
        {"opbake.expectation": '{"format": 1}'},
        {"opbake.expectation.2": "{}"},
        {"opbake.checks": "[1]"},
        {"opbake.packages": "["},
        {"opbake.ops": "no_such_op"},
    ],
)
def test_a_damaged_label_is_an_error(target, change):
    with pytest.raises(BadInput) as refusal:
        Expectation.of_labels(expectation_labels(target) | change)
    assert refusal.value.code == "unreadable-labels"


@pytest.mark.parametrize("release", ["0.1.0", "0.2.1"])
def test_an_older_image_is_held_to_what_it_records(release):
    whole = released_labels(release)
    expected = Expectation.of_labels(whole)
    assert (labels_check(whole), expected.exact, OPS["cpu_adam"] in expected.ops) == (None, False, True)
    assert (expected.packages is None) == (release == "0.1.0")
    for name in ("opbake.toolkit", "opbake.torch", "opbake.accelerator"):
        labels = {key: text for key, text in whole.items() if key != name}
        check = labels_check(labels)
        assert (check.status, name in check.message) == ("fail", True)
        assert Expectation.of_labels(labels).ops == expected.ops


def test_an_image_of_another_tool_expects_nothing():
    assert Expectation.of_labels({"maintainer": "somebody"}) == Expectation()


def test_a_derived_image_may_say_how_it_differs(target):
    labels = expectation_labels(target) | {"opbake.torch": "2.14.1"}
    expected = Expectation.of_labels(labels)
    assert (expected.torch, expected.configs) == ("2.14.1", Expectation.of_target(target).configs)
    assert labels_check(labels).status == "warn"


def test_parts_that_a_base_left_behind_are_ignored(target):
    labels = expectation_labels(target) | expectation_labels(TARGETS["cpu"])
    assert Expectation.of_labels(labels) == Expectation.of_target(TARGETS["cpu"])


@pytest.mark.parametrize(("deepspeed", "ok"), [("0.19.6", True), ("0.20.3", False)])
def test_every_command_judges_a_config_alike(tmp_path, deepspeed, ok):
    target = target_with(tmp_path, OFFLOAD | {"nebula": {}}, deepspeed=deepspeed)
    by_ops = opbake("ops", tmp_path / "config", "--accel", "cpu", "--deepspeed", deepspeed, "--json").json
    before = judge_before_build(target)
    assert (before.ok, [vars(check) for check in before.checks]) == (ok, by_ops["checks"])
    by_option = Expectation(configs=(TrainingConfig.read(tmp_path / "config"),))
    for expected in (Expectation.of_target(target), by_option):
        found = checks_of(expected, record={"version": f"{deepspeed}+local"})
        assert tuple(check for check in found if check.id == "config" and check.status != "skip") == before.checks


@pytest.mark.parametrize(("mode", "before", "in_image"), [(None, "warn", "fail"), ("1", "fail", "fail"), ("0", "", "")])
def test_accelerate_offloads_on_gaudi_only_outside_lazy_mode(tmp_path, mode, before, in_image):
    def status(checks):
        return "".join(check.status for check in checks if "PT_HPU_LAZY_MODE" in check.message)

    env = {"PT_HPU_LAZY_MODE": mode} if mode else {}
    target = target_with(tmp_path, BY_ACCELERATE, **GAUDI, env=env)
    assert status(judge_before_build(target).checks) == before
    assert status(checks_of(Expectation.of_target(target), machine={"settings": env})) == in_image


def test_an_op_that_auto_allows_and_the_release_lacks_is_not_demanded(tmp_path):
    target = target_with(tmp_path, OFFLOAD | {"optimizer": {"type": "auto"}}, deepspeed="0.19.6")
    assert Evidence(Facts(record={"version": "0.19.6"}), Expectation.of_target(target)).ops == target.ops
