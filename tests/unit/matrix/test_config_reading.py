"""Each kind of file is read as the program that owns it reads it."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.matrix.configs import known_keys, read_needed_ops, read_settings
from opbake.matrix.configs.accelerate import deepspeed_config_of
from opbake.matrix.configs.kinds import read_config
from opbake.model.errors import BadInput
from tests.support.cli import opbake

ADAM = {"train_batch_size": 8, "optimizer": {"type": "Adam"}}
OFFLOAD = {"optimizer": {"type": "Lion"}, "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
ACCELERATE = "distributed_type: DEEPSPEED\ndeepspeed_config:\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(config, name="config"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    return path


def zero(**settings):
    return ADAM | {"zero_optimization": settings}


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("sft.yaml", "model_name_or_path: m\nbf16: true\noptimizer: adamw_torch\ndeepspeed: ds/z2.json"),
        ("sft", "# no suffix\ndeepspeed: ds/z2.json  # offload\nfsdp_config:"),
        ("sft.json", '{"output_dir": "o", "deepspeed": "ds/z2.json"}'),
        ("examples/full/sft.yml", "stage: sft\ndeepspeed: ds/z2.json"),
        ("sft.yaml", "training_args:\n  deepspeed: ./ds/z2.json"),
        ("sft.yaml", "deepspeed: true\ndeepspeed_config: ds/z2.json"),
        ("sft.yaml", "deepspeed: absent.json\ndeepspeed: ds/z2.json"),
        ("sft.yaml", f"base_model: m\ndeepspeed: {json.dumps(OFFLOAD)}"),
    ],
)
def test_a_recipe_stands_for_the_config_that_it_names(name, recipe):
    saved(OFFLOAD, "repo/ds/z2.json")
    path = saved(recipe, f"repo/{name}")
    assert read_needed_ops(path).certain == ["cpu_lion"]
    assert read_settings(path) == [OFFLOAD]


@pytest.mark.parametrize(("more", "kind"), [("", "NO"), ("fsdp: [full_shard]", "FSDP")])
def test_a_recipe_that_names_no_config_does_not_use_deepspeed(more, kind):
    path = saved(f"base_model: m\ndeepspeed:\n{more}", "sft.yaml")
    assert not read_needed_ops(path).uses_deepspeed
    assert read_config(path).tree == {"distributed_type": kind}


@pytest.mark.parametrize(
    "config",
    [
        ACCELERATE + "  offload_optimizer_device: none\n  offload_optimizer_device: cpu",
        '{"distributed_type": "NO", "distributed_type": "DEEPSPEED", '
        '"deepspeed_config": {"offload_optimizer_device": "CPU"}}',
        ACCELERATE + "  deepspeed_config_file: twice.json",
        "deepspeed: twice.json",
    ],
)
def test_accelerate_and_transformers_take_the_last_of_a_repeated_key(config):
    saved('{"zero_optimization": {"offload_optimizer": {"device": "none", "device": "cpu"}}}', "twice.json")
    needs = read_needed_ops(saved(config))
    assert needs.certain == ["cpu_adam"]
    assert [("appears twice" in flaw.message, flaw.fatal) for flaw in needs.flaws] == [(True, False)]


@pytest.mark.parametrize(
    ("config", "certain"),
    [
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": "no"}}}, []),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": ""}}}, ["fused_adam"]),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": 0}}}, ["fused_adam"]),
        ({"zero_optimization": {"cpu_offload": True}, "zero_force_ds_cpu_optimizer": "false"}, ["cpu_adam"]),
        ({"zero_optimization": {"cpu_offload": True}, "zero_force_ds_cpu_optimizer": 0}, []),
        (zero(stage=3, offload_param={"device": "nvme"}) | {"aio": {"use_gds": "false"}}, ["fused_adam", "gds"]),
        (zero(stage="2", cpu_offload="false"), ["fused_adam"]),
        (zero(stage=2, cpu_offload="y"), ["cpu_adam"]),
        (zero(stage=2, offload_optimizer="auto", zenflow="auto"), ["fused_adam"]),
        (zero(stage=[3, 1], zero_quantized_weights=True) | {"autotuning": {"enabled": 1}}, ["fused_adam", "quantizer"]),
        (zero(stage="all", offload_optimizer=[None, {"device": "cpu"}]) | {"autotuning": {"enabled": 1}}, ["cpu_adam"]),
        (ADAM | {"_comment": "${USER} wrote this", "tensorboard": {"job_name": "{run}"}}, ["fused_adam"]),
    ],
)
def test_values_mean_what_they_mean_to_deepspeed(config, certain):
    assert read_needed_ops(saved(config)).certain == certain


def test_yaml_gives_deepspeed_numbers_and_booleans():
    text = "train_batch_size: 8\noptimizer: {type: Adam, params: {lr: 1e-4, torch_adam: no}}\nwandb: {team: '7'}"
    assert json.dumps(read_config(saved(text, "ds.yaml")).tree) == json.dumps(
        ADAM | {"optimizer": {"type": "Adam", "params": {"lr": 0.0001, "torch_adam": False}}, "wandb": {"team": "7"}}
    )


def test_accelerates_inline_settings_become_a_whole_deepspeed_config():
    inline = "  zero_stage: 0\n  gradient_clipping: 0.5\n  offload_param_device: nvme\n  offload_param_nvme_path: /Fast"
    path = saved(ACCELERATE + inline)
    assert deepspeed_config_of(read_config(path), path).tree == {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": 0.5,
        "zero_optimization": {
            "stage": 0,
            "offload_optimizer": {"device": "none", "nvme_path": None},
            "offload_param": {"device": "nvme", "nvme_path": "/Fast"},
        },
    }


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"model_type": "llama", "hidden_size": 64}, "not a DeepSpeed config"),
        ({"train_batch_size": 4, "global_step": 9, "log_history": []}, "not a DeepSpeed config"),
        ({"bf16": True, "gradient_accumulation_steps": 2, "a": 1, "b": 2, "c": 3}, "not a DeepSpeed config"),
        ("deepspeed: config", "which is not a DeepSpeed config"),
        ("deepspeed: ~nobody-at-all/ds.json", "not in the working directory"),
        ("deepspeed: ${DS_CONFIG}", "placeholder"),
        (zero(cpu_offload="{{ offload }}"), "cpu_offload is {{ offload }}, a placeholder"),
        (zero(offload_param="<offload>"), "placeholder"),
        ({"optimizer": "$OPTIMIZER"}, "placeholder"),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": "%(torch)s"}}}, "placeholder"),
        ('{\n"train_batch_size": {{ batch }}\n}', "config:2: {{ batch }} is a placeholder"),
        ('{\n"train_batch_size": BATCH_SIZE,\n}', "must be a number"),
        (ACCELERATE + "  zero_stage: {{ stage }}", "placeholder"),
        (ACCELERATE + "  zero_stage: $STAGE", r"zero_stage is \$STAGE, a placeholder"),
        (ACCELERATE + "  ds.json", "deepspeed_config_file|must be a section"),
        (zero(offload_optimizer="cpu"), "must be a section"),
        (zero(offload_optimizer=True), "must be a section"),
        (ADAM | {"zero_optimization": 2}, "must be a section"),
        (zero(cpu_offload="OFFLOAD"), "true or false"),
        (zero(stage=[1, 2]), "does not know"),
    ],
)
def test_what_cannot_be_judged_is_refused(config, says):
    with pytest.raises(BadInput, match=says.replace("{", r"\{")):
        read_needed_ops(saved(config))


def test_an_optimizers_class_is_not_its_type():
    with pytest.raises(BadInput) as refusal:
        read_needed_ops(saved({"optimizer": {"type": "DeepSpeedCPUAdam"}}))
    assert refusal.value.fix.startswith("Write Adam.")


@pytest.mark.parametrize(
    ("config", "name", "last_release"),
    [
        ({"optimizer": {"type": "onebitlamb"}}, "onebitlamb", "0.19.6"),
        (ADAM | {"sparse_attention": {}}, "sparse_attention", "0.19.6"),
        (ADAM | {"amp": {"enabled": False}}, "amp", "0.19.7"),
        (zero(mics_shard_size=4), "mics_shard_size", "0.19.6"),
    ],
)
def test_what_a_release_has_removed_fails_from_that_release_on(config, name, last_release):
    ran = opbake("ops", saved(config).absolute(), "--json")
    assert (ran.status, ran.json["ok"]) == (1, False)
    assert name in ran.json["checks"][0]["message"]
    assert opbake("ops", saved(config).absolute(), "--json", "--deepspeed", last_release).json["checks"] == []


@pytest.mark.parametrize(
    ("config", "says", "fatal"),
    [
        ({"optimizer": {"type": "sgd"}}, "exact spelling", True),
        (zero(offload_optimizer={"device": "CPU"}), "exact spelling", True),
        (zero(cpu_offload=True, offload_optimizer={"device": "cpu"}), "both", True),
        (ADAM | {"fp16": {"enabled": True}, "bf16": {"enabled": True}}, "both", True),
        (ADAM | {"aio": {"use_gds": "False"}}, "any text", False),
        (zero(offload_param={"device": "nvme", "nvme_path": "$SCRATCH/swap"}), "literally", False),
        (
            ACCELERATE + "  deepspeed_config_file: z2.json\n  zero_stage: 2",
            "zero_stage together with",
            True,
        ),
        *(
            (ACCELERATE + f"  deepspeed_config_file: z2.json\n  {key}: x", f"{key} together with", True)
            for key in ("offload_optimizer_nvme_path", "offload_param_nvme_path", "zero3_save_16bit_model")
        ),
    ],
)
def test_a_flaw_is_reported_beside_the_ops(config, says, fatal):
    saved(OFFLOAD, "z2.json")
    assert [(says in flaw.message, flaw.fatal) for flaw in read_needed_ops(saved(config)).flaws] == [(True, fatal)]


def test_accelerate_cannot_start_with_a_file_that_has_no_zero_section():
    saved(ADAM, "plain.json")
    ran = opbake("ops", saved(ACCELERATE + "  deepspeed_config_file: plain.json").absolute(), "--json")
    assert (ran.status, "needs a zero_optimization section" in ran.json["error"]["message"]) == (1, True)


def test_an_op_that_the_release_lacks_fails():
    path = saved(OFFLOAD).absolute()
    ran = opbake("ops", path, "--accel", "cpu", "--deepspeed", "0.18.9", "--json")
    assert (ran.status, ran.json["error"]["fix"]) == (1, "Use DeepSpeed 0.19.8 or later, or change that setting.")
    assert opbake("ops", path, "--deepspeed", "newest").status == 2


KEYS = sorted({part for name in (*known_keys.SECTIONS, *known_keys.KEYS) for part in name.split(".")})
TREES = st.recursive(
    st.sampled_from([None, True, 3, 0.5, "", "auto", "cpu", "Adam", "DEEPSPEED", "${X}"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS, "stage", "type", "enabled", "deepspeed", "distributed_type"]), inner)
    ),
    max_leaves=8,
)


@given(TREES)
def test_any_json_is_either_read_or_refused_with_its_name(tree):
    try:
        assert set(read_needed_ops(saved(json.dumps(tree))).certain) <= set(known_keys.OPS)
    except BadInput as refusal:
        assert refusal.message.startswith("config")
