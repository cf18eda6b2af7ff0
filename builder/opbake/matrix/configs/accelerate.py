"""The DeepSpeed config that an Accelerate config names or implies."""

import re
from pathlib import Path

from opbake.matrix.configs.reading import Config, read_config
from opbake.model.errors import InvalidValue

_OTHER_KINDS = re.compile(r"no|fsdp|xla|tpu?|megatron_lm|multi_[a-z]+|data_parallel|model_parallel")
_INLINE_KEYS = {
    "zero_optimization.stage": "zero_stage",
    "zero_optimization.offload_optimizer.device": "offload_optimizer_device",
    "zero_optimization.offload_param.device": "offload_param_device",
}


def deepspeed_config_of(accelerate: Config, path: Path) -> Config | None:
    """None for FSDP and the other kinds of run that do not use DeepSpeed."""
    kind = accelerate.word("distributed_type")
    if _OTHER_KINDS.fullmatch(kind):
        return None
    if kind != "deepspeed":
        message = f"{accelerate.quote('distributed_type')}, which Accelerate does not know."
        raise InvalidValue(
            message if kind else "distributed_type is missing.", "Write DEEPSPEED, FSDP, MULTI_GPU or NO."
        )
    typed_as = {ours: f"deepspeed_config.{theirs}" for ours, theirs in _INLINE_KEYS.items()}
    if accelerate.word("deepspeed_config.deepspeed_config_file") not in ("", "none"):
        return read_config(_find(str(accelerate.get("deepspeed_config.deepspeed_config_file")), path))
    stage, optimizer, parameters = map(accelerate.get, typed_as.values())
    zero = {"stage": stage or 2, "offload_optimizer": {"device": optimizer}, "offload_param": {"device": parameters}}
    return Config({"zero_optimization": zero}, typed_as)


def _find(name: str, beside: Path) -> Path:
    for candidate in (Path(name).expanduser(), beside.parent / name):
        if candidate.is_file():
            return candidate
    message = f"Its deepspeed_config_file, {name}, is neither in the working directory nor beside it."
    raise InvalidValue(message, "Correct the path, or run this from the folder that you launch from.")
