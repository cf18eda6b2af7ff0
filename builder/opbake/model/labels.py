"""The labels by which an image says what it was built to be."""

import json
from collections.abc import Mapping

from opbake.model.references import is_bootstrapped
from opbake.model.target import LABEL_PREFIX, Target


def descriptive_labels(target: Target, bases: Mapping[str, str], source: str = "") -> dict[str, str]:
    """The standard ones and the matrix's own. `source` is the URL of the repository that builds the image."""
    accelerator = target.accelerator.name
    standard = {
        "title": f"opbake {target.id}",
        "description": f"DeepSpeed {target.deepspeed} and torch {target.torch} for {accelerator}, ops precompiled",
        "version": str(target.deepspeed),
        "base.name": bases[target.base],
        "source": source,
    }
    return {**{f"org.opencontainers.image.{name}": text for name, text in standard.items() if text}, **target.labels}


def recorded_labels(target: Target, bases: Mapping[str, str], refreshed: str = "", inputs: str = "") -> dict[str, str]:
    extensions = [{"name": e.name, "imports": e.imports, "device_code": e.device_code} for e in target.extensions]
    recorded = {
        "accelerator": target.accelerator.name,
        "ops": ",".join(op.name for op in target.ops),
        "archs": ",".join(target.archs),
        "cpu-baseline": target.cpu_baseline.name,
        "deepspeed": target.deepspeed.version,
        "deepspeed-commit": target.deepspeed.ref,
        "torch": target.torch,
        "toolkit": target.toolkit,
        "packages": json.dumps(target.requested_packages),
        "extensions": json.dumps(extensions),
        "checks": json.dumps(list(map(vars, target.checks))),
        "bootstrapped": ",".join(asked for asked, used in bases.items() if is_bootstrapped(asked, used)),
        "refreshed": refreshed,
        "inputs": inputs,
    }
    return {LABEL_PREFIX + name: text for name, text in recorded.items()}


def recorded_in(labels: Mapping[str, str]) -> dict[str, str]:
    """opbake's own labels, without their prefix."""
    return {name.removeprefix(LABEL_PREFIX): text for name, text in labels.items() if name.startswith(LABEL_PREFIX)}
