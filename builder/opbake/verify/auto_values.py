"""A DeepSpeed config as training would hand it over, with "auto" filled in as transformers and Accelerate do."""

import math
from typing import Any

from opbake.guest.probe.probe_requests import ConfigQuestion
from opbake.matrix.configs.config import Config

_TOTAL, _MICRO, _ACCUMULATION = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
_AUTO_VALUES = {
    "gradient_clipping": 1.0,
    "amp.enabled": False,
    "amp.opt_level": "O1",
    "optimizer.params.lr": 5e-5,
    "optimizer.params.betas": [0.9, 0.999],
    "optimizer.params.eps": 1e-8,
    "optimizer.params.weight_decay": 0.0,
    "optimizer.type": "AdamW",
    "scheduler.params.warmup_min_lr": 0,
    "scheduler.params.warmup_max_lr": 5e-5,
    "scheduler.params.warmup_num_steps": 10,
    "scheduler.params.total_num_steps": 10**9,
    "zero_optimization.stage": 2,
    "zero_optimization.reduce_bucket_size": 4096**2,
    "zero_optimization.stage3_prefetch_bucket_size": int(0.9 * 4096**2),
    "zero_optimization.stage3_param_persistence_threshold": 10 * 4096,
    "zero_optimization.stage3_gather_16bit_weights_on_model_save": False,
    **{f"zero_optimization.offload_{what}.device": "none" for what in ("optimizer", "param")},
    **{f"zero_optimization.offload_{what}.nvme_path": None for what in ("optimizer", "param")},
}


def fill_in(config: Config) -> ConfigQuestion:
    """Fill in "auto", and choose a number of ranks that the batch sizes allow."""
    # The script chooses one 16-bit type.
    bf16 = dict.fromkeys(("bf16.enabled", "bfloat16.enabled"), not config.is_on("fp16.enabled"))
    fp16 = {"fp16.enabled": not any(config.is_on(key) or config.word(key) == "auto" for key in bf16)}
    tree = _filled(config.tree, _AUTO_VALUES | bf16 | fp16)
    sizes = {key: tree.pop(key) for key in (_TOTAL, _MICRO, _ACCUMULATION) if key in tree}
    given = {key: size for key, size in sizes.items() if size != "auto"}
    # DeepSpeed derives whichever sizes are left out, given either of these two.
    if not given.keys() & {_TOTAL, _MICRO}:
        tree[_MICRO] = 1
    return ConfigQuestion(tree | given, _ranks(given) * _group(tree))


def has_batch_size(config: Config) -> bool:
    return bool(config.tree.keys() & {_TOTAL, _MICRO})


def _filled(tree: dict[str, Any], values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    def fill(path: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _filled(value, values, f"{path}.")
        return values.get(path, value) if value == "auto" else value

    return {key: fill(f"{prefix}{key}", value) for key, value in tree.items()}


def _group(tree: dict[str, Any]) -> int:
    """Count the ranks that share one batch."""
    size = tree.get("sequence_parallel_size")
    return size if isinstance(size, int) and size > 0 else 1


def _ranks(sizes: dict[str, Any]) -> int:
    if len(sizes) < 3 or not all(isinstance(size, int | float) and 0 < size < math.inf for size in sizes.values()):
        return 1
    return max(1, int(sizes[_TOTAL] // (sizes[_MICRO] * sizes[_ACCUMULATION])))
