"""The labels by which an image says what it was built to be."""

from collections.abc import Mapping

from opbake.model.references import is_bootstrapped
from opbake.model.target import LABEL_PREFIX, Target


def image_labels(target: Target, bases: Mapping[str, str], refreshed: str = "", inputs: str = "") -> dict[str, str]:
    torch = f"torch {target.torch}"
    recorded = {
        "accelerator": target.accelerator.name,
        "ops": ",".join(op.name for op in target.ops),
        "archs": ",".join(target.archs),
        "cpu-baseline": target.cpu_baseline.name,
        "deepspeed": target.deepspeed.version,
        "deepspeed-commit": target.deepspeed.ref,
        "torch": target.torch,
        "toolkit": target.toolkit,
        "bootstrapped": ",".join(asked for asked, used in bases.items() if is_bootstrapped(asked, used)),
        "refreshed": refreshed,
        "inputs": inputs,
    }
    standard = {
        "title": f"opbake {target.id}",
        "description": f"DeepSpeed {target.deepspeed} and {torch} for {target.accelerator.name}, ops precompiled",
        "version": str(target.deepspeed),
        "base.name": bases[target.base],
    }
    return {
        **{f"org.opencontainers.image.{name}": value for name, value in standard.items()},
        **target.labels,
        **{LABEL_PREFIX + name: value for name, value in recorded.items()},
    }


def recorded_in(labels: Mapping[str, str]) -> dict[str, str]:
    """opbake's own labels, without their prefix."""
    return {name.removeprefix(LABEL_PREFIX): text for name, text in labels.items() if name.startswith(LABEL_PREFIX)}
