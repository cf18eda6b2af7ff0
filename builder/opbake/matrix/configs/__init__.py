"""Which ops a run needs, read from its DeepSpeed config, its Accelerate config or its recipe."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from opbake.matrix.configs.accelerate import deepspeed_config_of
from opbake.matrix.configs.config import Config
from opbake.matrix.configs.kinds import is_accelerate, read_config
from opbake.matrix.configs.needs import Likelihood, NeededOp, NeededOps
from opbake.matrix.configs.rules import needed_ops
from opbake.matrix.configs.validation import flaws_of
from opbake.model.accelerators import Accelerator
from opbake.model.ops import implied_ops

__all__ = ["Config", "Likelihood", "NeededOps", "is_accelerate", "read_config", "read_needed_ops", "read_settings"]


def read_needed_ops(path: Path) -> NeededOps:
    config = read_config(path)
    by_accelerate = is_accelerate(config)
    deepspeed = deepspeed_config_of(config, path) if by_accelerate else config
    if deepspeed is None:
        return NeededOps((), uses_deepspeed=False, flaws=config.flaws)
    needs = needed_ops(deepspeed, by_accelerate=by_accelerate)
    return replace(needs, by_accelerate=by_accelerate, flaws=(*deepspeed.flaws, *flaws_of(deepspeed)))


def read_settings(path: Path) -> list[dict[str, Any]]:
    """Read what a config sets, with the file that it names, free of comments and layout."""
    config = read_config(path)
    named = deepspeed_config_of(config, path) if is_accelerate(config) else None
    return [config.tree, named.tree] if named else [config.tree]


def with_implied(needs: NeededOps, accelerator: Accelerator) -> NeededOps:
    because = f"every distributed run on {accelerator.name} loads it"
    implied = [NeededOp(op.name, because) for op in implied_ops(accelerator.name)]
    return replace(needs, every=(*needs.every, *implied)) if needs.uses_deepspeed else needs
