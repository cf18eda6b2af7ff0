"""Configs that a framework makes from a name, and keys that DeepSpeed refuses."""

import json

import pytest
from packaging.version import Version

from opbake.model.checks import Status
from opbake.model.errors import BadInput
from opbake.verify.rules.config_checks import NEWEST, judge_config
from opbake.verify.training_config import TrainingConfig
from tests.support.cli import opbake

STRATEGY = "lightning.pytorch.strategies.DeepSpeedStrategy"


@pytest.fixture
def read(tmp_path):
    def read(text, name="run.yaml"):
        (tmp_path / name).write_text(text)
        return TrainingConfig.read(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("recipe", "stage", "ops"),
    [
        ("model: m\ndeepspeed: zero0", "0", []),
        ("model: m\ndeepspeed: zero2", "2", []),
        ("deepspeed: zero2_offload", "2", ["cpu_adam"]),
        ("deepspeed: zero3_offload", "3", ["cpu_adam"]),
        ("strategy: deepspeed", "2", []),
        (
            "trainer:\n  strategy: deepspeed_stage_2_offload\noptimizer: {class_path: torch.optim.Adam}",
            "2",
            ["cpu_adam"],
        ),
        ("deepspeed:\ntrainer: {strategy: deepspeed_stage_3}", "3", []),
        ("strategy: deepspeed_stage_3_offload_nvme", "3", ["cpu_adam", "async_io"]),
        (f"trainer:\n  strategy: {STRATEGY}", "2", []),
        (f"strategy: {{class_path: {STRATEGY}, init_args: {{stage: 3, offload_optimizer: true}}}}", "3", ["cpu_adam"]),
        (f"strategy: {{_target_: {STRATEGY}, offload_optimizer: false, config: null}}", "2", []),
        (f"strategy: {{_target_: {STRATEGY}, offload_optimizer: true, config: lion.json}}", "", ["fused_lion"]),
    ],
)
def test_a_preset_needs_the_ops_of_the_config_that_it_stands_for(read, recipe, stage, ops):
    read('{"train_batch_size": 8, "optimizer": {"type": "Lion"}}', "lion.json")
    config = read(recipe)
    assert (config.settings.word("zero_optimization.stage"), config.needs.certain) == (stage, ops)
    assert config.flaws == ()


@pytest.mark.parametrize("name", ["auto", "ddp_find_unused_parameters_true", "fsdp"])
def test_another_strategy_does_not_use_deepspeed(read, name):
    assert not read(f"trainer:\n  strategy: {name}").needs.uses_deepspeed


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ("strategy: deepspeed_stage2", "Did you mean deepspeed_stage_2?"),
        ("strategy: ${strategy}", "placeholder"),
        (f"strategy: {{_target_: {STRATEGY}, stage: 4}}", "does not know"),
        ("evaluation: {strategy: steps}", "not a DeepSpeed config"),
        ("deepspeed: zero2.json", "Correct the path"),
    ],
)
def test_what_is_no_preset_is_refused(read, recipe, said):
    with pytest.raises(BadInput) as refusal:
        read(recipe)
    assert said in refusal.value.message + refusal.value.fix


def test_the_reason_names_the_preset(tmp_path):
    (tmp_path / "fit.yaml").write_text("trainer:\n  strategy: deepspeed_stage_2_offload\n")
    ran = opbake("ops", tmp_path / "fit.yaml", "--json")
    assert (ran.status, ran.json["ops"]) == (0, ["cpu_adam"])
    assert "Lightning's deepspeed_stage_2_offload" in ran.json["reasons"]["cpu_adam"]


@pytest.mark.parametrize(
    ("settings", "release", "statuses"),
    [
        ({"compile": {"disable": False, "backend": "inductor"}}, NEWEST, [Status.FAIL, Status.FAIL]),
        ({"compile": {"disable": False, "backend": "inductor"}}, Version("0.16.5"), []),
        ({"compile": {"deepcompile": False, "disable": "auto"}}, NEWEST, []),
        ({"zero_optimization": {"stage": 2, "overlap_com": True}}, NEWEST, [Status.WARN]),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu", "ratio": 1}}}, NEWEST, [Status.WARN]),
        ({"zero_optimization": {"stage3_max_live_parameters": 1, "max_reuse_distance": 1}}, NEWEST, []),
    ],
)
def test_a_key_that_deepspeed_refuses_is_reported(read, settings, release, statuses):
    config = read(json.dumps({"train_batch_size": 8} | settings), "ds.json")
    assert [check.status for check in judge_config(config, None, release)] == statuses
