"""Which ops a run needs, read from its DeepSpeed config, its Accelerate config or its recipe."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from opbake.matrix.configs.accelerate import deepspeed_config_of
from opbake.matrix.configs.config import Config
from opbake.matrix.configs.kinds import is_accelerate, read_config
from opbake.matrix.configs.rules import Likelihood, NeededOp, NeededOps, needed_ops
from opbake.matrix.configs.validation import flaws_of
from opbake.model.accelerators import Accelerator
from opbake.model.errors import InvalidValue
from opbake.model.ops import OPS, Op, implied_ops, why_unavailable, with_companions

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


def ops_to_build(
    named: Iterable[Op], runs: Sequence[NeededOps], accelerator: str, release: Version | None
) -> tuple[tuple[Op, ...], list[InvalidValue]]:
    """Add to the named ops those that the runs need. Also list why any that is required cannot be built."""
    ops = [*named, *(OPS[name] for needs in runs for name in needs.certain), *implied_ops(accelerator)]
    refusals = list(filter(None, (why_unavailable(op, accelerator, release) for op in ops)))
    # What an `auto` may turn into is built too, as there may be no C++ compiler at run time.
    allowed = [OPS[name] for needs in runs for name in needs.allowed]
    ops += [op for op in allowed if not why_unavailable(op, accelerator, release)]
    return with_companions(ops, accelerator, release), refusals
