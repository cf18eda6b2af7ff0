"""The DeepSpeed config that an Accelerate config names or implies."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from opbake.matrix.configs.config import Config, Flaw
from opbake.matrix.configs.kinds import errors_in, read_named_config
from opbake.matrix.configs.known_keys import ZERO
from opbake.matrix.configs.validation import refuse_placeholder, validate
from opbake.model.errors import InvalidValue

_OTHER_KINDS = re.compile(r"no|false|fsdp|xla|tpu?|megatron_lm|multi_[a-z]+|data_parallel|model_parallel")
_FILE = "deepspeed_config.deepspeed_config_file"
_INLINE_KEYS = {
    "gradient_accumulation_steps": "deepspeed_config.gradient_accumulation_steps",
    "gradient_clipping": "deepspeed_config.gradient_clipping",
    f"{ZERO}.stage": "deepspeed_config.zero_stage",
    f"{ZERO}.offload_optimizer.device": "deepspeed_config.offload_optimizer_device",
    f"{ZERO}.offload_param.device": "deepspeed_config.offload_param_device",
}
_NOT_BESIDE_A_FILE = (
    *_INLINE_KEYS.values(),
    "deepspeed_config.offload_optimizer_nvme_path",
    "deepspeed_config.offload_param_nvme_path",
    "deepspeed_config.zero3_save_16bit_model",
    "mixed_precision",
)


def deepspeed_config_of(accelerate: Config, path: Path) -> Config | None:
    """Find the run's DeepSpeed config. FSDP and some other kinds of run have none."""
    with errors_in(path):
        for setting in ("distributed_type", "deepspeed_config", *_INLINE_KEYS.values()):
            refuse_placeholder(accelerate, setting)
        kind = accelerate.word("distributed_type")
        if _OTHER_KINDS.fullmatch(kind):
            return None
        if kind != "deepspeed":
            unknown = f"{accelerate.quote('distributed_type')}, which Accelerate does not know."
            message = unknown if kind else "distributed_type is missing."
            raise InvalidValue(message, "Write DEEPSPEED, FSDP, MULTI_GPU or NO.")
        if accelerate.get("deepspeed_config") and not accelerate.has_section("deepspeed_config"):
            message = f"{accelerate.quote('deepspeed_config')}, but it must be a section of settings."
            raise InvalidValue(message, "To name a file, put `deepspeed_config_file: PATH` under it.")
        return _inline(accelerate) if accelerate.word(_FILE) in ("", "none") else _named(accelerate, path)


def _named(accelerate: Config, path: Path) -> Config:
    config = read_named_config(accelerate, _FILE, path)
    flaws = list(config.flaws)
    if clashing := [key for key in _NOT_BESIDE_A_FILE if accelerate.get(key) is not None]:
        message = f"`accelerate launch` refuses {', '.join(clashing)} together with deepspeed_config_file."
        flaws.append(Flaw(message, "Move these settings into the DeepSpeed config.", fatal=True))
    if ZERO not in config.tree:
        message = f"Accelerate needs a {ZERO} section in its deepspeed_config_file."
        flaws.append(Flaw(message, "Add one, with a stage.", fatal=True))
    return replace(config, flaws=tuple(flaws))


def _inline(accelerate: Config) -> Config:
    """Make the config that Accelerate's DeepSpeedPlugin generates."""

    def value(key: str, default: Any) -> Any:
        word = accelerate.word(f"deepspeed_config.{key}")
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", word):
            return float(word) if "." in word else int(word)
        return word or default

    def offload(what: str) -> dict[str, Any]:
        device = value(f"offload_{what}_device", "none")
        nvme_path = accelerate.get(f"deepspeed_config.offload_{what}_nvme_path") or "none"
        return {"device": device, "nvme_path": nvme_path if device == "nvme" else None}

    tree = {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": value("gradient_accumulation_steps", "auto"),
        "gradient_clipping": value("gradient_clipping", "auto"),
        ZERO: {
            "stage": value("zero_stage", 2),
            "offload_optimizer": offload("optimizer"),
            "offload_param": offload("param"),
        },
    }
    config = Config(tree, _INLINE_KEYS, accelerate.flaws)
    validate(config)
    return config
