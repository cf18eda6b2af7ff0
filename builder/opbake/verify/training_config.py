"""A team's training config, reduced to what the checks and the soak need, so that an image can hold it."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import Version

from opbake.matrix.configs import Config, NeededOps, is_accelerate, known_keys, read_config, read_needed_ops
from opbake.matrix.configs.accelerate import deepspeed_config_of
from opbake.matrix.configs.config import Flaw
from opbake.matrix.configs.rules import needed_ops
from opbake.matrix.configs.validation import is_placeholder, validate

HIDDEN = "hidden"

_ACCELERATE_SETTINGS = (
    "distributed_type", "mixed_precision", "fsdp_config.fsdp_version", "fsdp_config.fsdp_offload_params",
    "fsdp_config.fsdp_sharding_strategy", "fsdp_config.fsdp_reshard_after_forward",
)  # fmt: skip
# DeepSpeed ignores every other top-level key that is not a switch, so teams keep their own settings there.
_READ_BY_DEEPSPEED = {
    *known_keys.KEYS, "expert_parallel", "gradient_allreduce_op", "gradient_predivide_factor", "log_level",
    "quantization", "seq_parallel_communication_data_type", "timers", "weight_quantization",
}  # fmt: skip
# Text is kept only where it can be one of DeepSpeed's choices, such as `bf16` or `WarmupCosineLR`, or a number.
_CHOICE = re.compile(r"[\w.+-]{0,16}|[A-Za-z_.]{1,32}|[\d.e+-]{1,24}", re.ASCII)
_FREE_TEXT_SETTING = re.compile(
    r"(wandb|comet|tensorboard|csv_monitor)\.(?!(enabled|online|mode|samples_log_interval)$).*"
    r"|.*(token|secret|pass(word|wd|phrase)?|key|auth|credentials?)(\..*)?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class TrainingConfig:
    """It holds no path, address or token, whatever the file held."""

    name: str
    deepspeed: dict[str, Any] | None = None
    """The DeepSpeed config that the file holds, names or implies. None for a run that does not use DeepSpeed."""
    accelerate: dict[str, str] | None = None
    """How Accelerate starts the run, if it does."""
    typed_as: dict[str, str] = field(default_factory=dict)
    """The file's own name for each setting that it spells differently from DeepSpeed."""
    flaws: tuple[Flaw, ...] = ()

    def __post_init__(self) -> None:
        """Refuse values that no config file could have given, as these may come from an image."""
        validate(self.settings)
        for flaw in self.flaws:
            Version(flaw.since)

    @classmethod
    def read(cls, path: Path) -> "TrainingConfig":
        config: Config | None
        config = outer = read_config(path)
        accelerate = None
        if is_accelerate(outer):
            accelerate = {name: _without_free_text(outer.word(name), name) for name in _ACCELERATE_SETTINGS}
            config = deepspeed_config_of(outer, path)
        flaws = read_needed_ops(path).flaws
        if config is None:
            return cls(path.name, None, accelerate, flaws=flaws)
        # YAML has values that JSON lacks, such as dates.
        tree = json.loads(json.dumps(config.tree, default=str, skipkeys=True))
        kept = {key: value for key, value in tree.items() if key in _READ_BY_DEEPSPEED or isinstance(value, bool)}
        settings = {key: _without_free_text(value, key) for key, value in kept.items()}
        flaws = tuple(_without_quoted_text(flaw, config) for flaw in flaws)
        return cls(path.name, settings, accelerate, config.typed_as, flaws)

    @property
    def settings(self) -> Config:
        return Config(self.deepspeed or {}, self.typed_as)

    @property
    def by_accelerate(self) -> bool:
        return self.accelerate is not None

    @cached_property
    def needs(self) -> NeededOps:
        if self.deepspeed is None:
            return NeededOps((), uses_deepspeed=False)
        return needed_ops(self.settings, by_accelerate=self.by_accelerate)


def _without_free_text(value: Any, setting: str) -> Any:
    """Replace any text that might be private with other text, which DeepSpeed accepts in the same places."""
    if isinstance(value, dict):
        return {key: _without_free_text(child, f"{setting}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [_without_free_text(item, setting) for item in value]
    if not isinstance(value, str) or value in ("", "auto"):
        return value
    is_choice = _CHOICE.fullmatch(value.strip()) and not _FREE_TEXT_SETTING.fullmatch(setting)
    return value if is_choice else HIDDEN


def _without_quoted_text(flaw: Flaw, config: Config) -> Flaw:
    """Take the value out of a warning about a placeholder. A password with a `$` in it looks like one."""
    setting = flaw.message.partition(" is ")[0]
    if not is_placeholder(config.get(setting)):
        return flaw
    return replace(flaw, message=flaw.message.replace(config.get(setting), "text with a placeholder"))
