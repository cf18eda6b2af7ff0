"""Which ops a run needs, read from its DeepSpeed or Accelerate configuration."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from opbake.accelerators import Accelerator
from opbake.configs.accelerate import deepspeed_config_of
from opbake.configs.needs import Likelihood, Need, Needs
from opbake.configs.reading import is_accelerate, read_config
from opbake.configs.rules import needs_of
from opbake.errors import BadInput, Mistake

__all__ = ["Likelihood", "Needs", "read_needs", "read_settings", "with_implied"]


def read_needs(path: Path) -> Needs:
    config = read_config(path)
    try:
        if not is_accelerate(config):
            return needs_of(config, by_accelerate=False)
        deepspeed = deepspeed_config_of(config, path)
        if deepspeed is None:
            return Needs((), uses_deepspeed=False)
        return replace(needs_of(deepspeed, by_accelerate=True), by_accelerate=True)
    except Mistake as mistake:
        raise BadInput("invalid-config", f"{path}: {mistake.message}", mistake.hint) from mistake


def read_settings(path: Path) -> list[dict[str, Any]]:
    """What a config sets, with the file that it names, free of comments and layout."""
    config = read_config(path)
    named = deepspeed_config_of(config, path) if is_accelerate(config) else None
    return [each.tree for each in (config, named) if each]


def with_implied(needs: Needs, accelerator: Accelerator) -> Needs:
    implied = [Need(op, f"every distributed run on {accelerator.name} loads it") for op in accelerator.implied_ops]
    return replace(needs, every=(*needs.every, *implied)) if needs.uses_deepspeed else needs
