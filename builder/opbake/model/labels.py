"""The labels by which an image says what it was built to be."""

from collections.abc import Mapping

from opbake.model.references import is_bootstrapped
from opbake.model.target import LABEL_PREFIX, Target

REVISION_LABEL = "org.opencontainers.image.revision"


def descriptive_labels(target: Target, bases: Mapping[str, str], source: str = "") -> dict[str, str]:
    """Return the standard labels and the matrix's own. `source` is the URL of the repository."""
    accelerator = target.accelerator.name
    standard = {
        "title": f"opbake {target.id}",
        "description": f"DeepSpeed {target.deepspeed} and torch {target.torch} for {accelerator}, ops precompiled",
        "version": str(target.deepspeed),
        "base.name": bases[target.base],
        "source": source,
    }
    return {**{f"org.opencontainers.image.{name}": text for name, text in standard.items() if text}, **target.labels}


def recorded_labels(bases: Mapping[str, str], refreshed: str, inputs: str) -> dict[str, str]:
    """Return the labels that say how an image was built."""
    bootstrapped = ",".join(asked for asked, used in bases.items() if is_bootstrapped(asked, used))
    recorded = {"bootstrapped": bootstrapped, "refreshed": refreshed, "inputs": inputs}
    return {LABEL_PREFIX + name: text for name, text in recorded.items()}


def recorded_in(labels: Mapping[str, str]) -> dict[str, str]:
    """Return opbake's own labels, without their prefix."""
    return {name.removeprefix(LABEL_PREFIX): text for name, text in labels.items() if name.startswith(LABEL_PREFIX)}
