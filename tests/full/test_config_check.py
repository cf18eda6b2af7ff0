"""The `config` check: the image's own DeepSpeed reads each config. All are given to one run of `verify`."""

import json

import pytest

from tests.support.builds import verify

BATCH = {"train_micro_batch_size_per_gpu": "auto"}
SIZES = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")


def auto(*keys):
    return dict.fromkeys(keys, "auto")


def scheduler(kind, **params):
    return BATCH | {"scheduler": {"type": kind, "params": params}}


ALL_AUTO = auto(*SIZES, "gradient_clipping") | {
    "fp16": auto("enabled"),
    "bf16": auto("enabled"),
    "optimizer": {"type": "AdamW", "params": auto("lr", "betas", "eps", "weight_decay")},
    "scheduler": {
        "type": "WarmupDecayLR",
        "params": auto("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"),
    },
    "zero_optimization": {"stage": 3}
    | auto("reduce_bucket_size", "stage3_prefetch_bucket_size", "stage3_param_persistence_threshold", "sub_group_size"),
}
ACCELERATE = "distributed_type: DEEPSPEED\ndeepspeed_config: "
CASES = {
    "auto.json": (ALL_AUTO, "pass", "accepts"),
    "sixteen-ranks.json": (dict(zip(SIZES, (64, 2, 2), strict=True)), "pass", "accepts"),
    "sequences.json": (dict(zip(SIZES, (4, 2, 2), strict=True)) | {"sequence_parallel_size": 4}, "pass", "accepts"),
    "two-groups.json": (scheduler("WarmupLR", warmup_max_lr=[1e-3, 1e-4]), "pass", "accepts"),
    "fp16-auto.json": (ALL_AUTO | {"bf16": {"enabled": True}}, "pass", "accepts"),
    "autotuned.json": (
        BATCH | {"autotuning": {"enabled": True}, "zero_optimization": {"stage": [1, 2]}},
        "pass",
        "accepts",
    ),
    "inline.yaml": (ACCELERATE + "{zero_stage: 3, offload_optimizer_device: cpu}", "pass", "accepts"),
    "named.yaml": (ACCELERATE + "{deepspeed_config_file: auto.json}", "pass", "accepts"),
    "recipe.yaml": ("deepspeed: auto.json", "pass", "accepts"),
    "dated.yaml": ("train_batch_size: 1\nwandb: {group: run, team: null}\nmade: 2025-01-01", "pass", "accepts"),
    "empty-recipe.yaml": ("deepspeed:\nlearning_rate: 1", "skip", "does not use DeepSpeed"),
    "fsdp-recipe.yaml": ("deepspeed:\nfsdp: [full_shard]", "skip", "does not use DeepSpeed"),
    "no-batch.json": ({"zero_optimization": {"stage": 2}}, "warn", "only once it is given a batch size"),
    "names-no-batch.yaml": (ACCELERATE + "{deepspeed_config_file: no-batch.json}", "warn", "batch size"),
    "typo.json": (BATCH | {"zero_optimization": {"stage": 2, "overlap_com": True}}, "fail", "overlap_com Extra inputs"),
    "onebit.json": (BATCH | {"optimizer": {"type": "OneBitAdam"}}, "fail", "OneBitAdam"),
    "both.json": (BATCH | {"fp16": {"enabled": True}, "bf16": {"enabled": True}}, "fail", "simultaneously"),
    "uneven.json": (dict(zip(SIZES, (10, 2, 2), strict=True)), "fail", "train_batch_size is not equal"),
    "scheduler.json": (scheduler("Warmup"), "fail", "does not recognize LR scheduler Warmup"),
    "no-steps.json": (scheduler("WarmupDecayLR"), "fail", "total_num_steps"),
}


@pytest.fixture(scope="module")
def findings(builder, cpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name, (content, *_) in CASES.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    report = verify(builder, cpu["image"], *(f"--config={folder / name}" for name in CASES))
    return [check for check in report["checks"] if check["id"] == "config"]


@pytest.mark.parametrize("name", CASES)
def test_deepspeed_gives_its_own_reason(findings, name):
    _, status, told = CASES[name]
    found, *_ = (check for check in findings if check["message"].startswith(f"{name}: "))
    assert (found["status"], told in found["message"]) == (status, True), found
