"""The DeepSpeed configs that ms-swift and Lightning make from a name, as far as they decide the ops."""

from typing import Any

from opbake.matrix.configs.config import Config
from opbake.matrix.configs.known_keys import ZERO

# Each is written as the arguments of Lightning's DeepSpeedStrategy.
_OFFLOAD = {"offload_optimizer": True}
_OFFLOAD_ALL = {"stage": 3, "offload_optimizer": True, "offload_parameters": True}
_TO_NVME = {"offload_optimizer_device": "nvme", "offload_params_device": "nvme"}

SWIFT_PRESETS: dict[str, dict[str, Any]] = {
    **{f"zero{stage}": {"stage": stage} for stage in range(4)},
    "zero2_offload": _OFFLOAD,
    "zero3_offload": _OFFLOAD_ALL,
}
LIGHTNING_STRATEGIES: dict[str, dict[str, Any]] = {
    "deepspeed": {},
    **{f"deepspeed_stage_{stage}": {"stage": stage} for stage in (1, 2, 3)},
    "deepspeed_stage_1_offload": _OFFLOAD | {"stage": 1},
    "deepspeed_stage_2_offload": _OFFLOAD,
    "deepspeed_stage_3_offload": _OFFLOAD_ALL,
    "deepspeed_stage_3_offload_nvme": _OFFLOAD_ALL | _TO_NVME,
}


def generated_config(arguments: dict[str, Any], origin: str) -> Config:
    """Make the config that these arguments stand for. `origin` is what the user wrote, for messages."""
    zero = {"stage": arguments.get("stage", 2)}
    for section, switch, device in (
        ("offload_optimizer", "offload_optimizer", "offload_optimizer_device"),
        ("offload_param", "offload_parameters", "offload_params_device"),
    ):
        if arguments.get(switch):
            zero[section] = {"device": arguments.get(device, "cpu"), "nvme_path": "/local_nvme"}
    tree = {"train_micro_batch_size_per_gpu": "auto", "bf16": {"enabled": "auto"}}
    typed_as = {f"{ZERO}.{section}.device": f"the {section} device of {origin}" for section in zero.keys() - {"stage"}}
    return Config(tree | {ZERO: zero if arguments.get("zero_optimization", True) else {"stage": 0}}, typed_as)
