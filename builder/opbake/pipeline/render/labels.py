"""The labels of an image that is being built."""

import os
from collections.abc import Mapping

from opbake.model.labels import descriptive_labels, recorded_labels
from opbake.model.target import Target
from opbake.model.text import printable
from opbake.pipeline.inputs import Inputs
from opbake.verify.expectation import expectation_labels


def early_labels(target: Target, bases: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that the team's own steps may replace."""
    return descriptive_labels(target, bases, source_repository())


def last_labels(target: Target, bases: Mapping[str, str], refreshed: str, inputs: Inputs) -> dict[str, str]:
    """Return opbake's own record, which is set after the team's steps."""
    return expectation_labels(target) | recorded_labels(bases, refreshed, inputs.label)


def source_repository() -> str:
    """Return the repository's URL on GitHub, where its label links the published package to it."""
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    return printable(f"{server}/{repository}").replace("\n", "") if server and repository else ""
