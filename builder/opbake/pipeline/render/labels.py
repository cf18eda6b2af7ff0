"""The labels of an image that is being built."""

import os
from collections.abc import Mapping

from opbake.model.labels import REVISION_LABEL, descriptive_labels, recorded_labels
from opbake.model.target import Target
from opbake.model.text import printable
from opbake.pipeline.inputs import Inputs
from opbake.verify.expectation import expectation_labels


def early_labels(target: Target, bases: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that the team's own steps may replace."""
    return descriptive_labels(target, bases, source_repository())


def last_labels(
    target: Target, bases: Mapping[str, str], refreshed: str, inputs: Inputs, revision: str | None = None
) -> dict[str, str]:
    """Return opbake's own record. It is set after the team's steps, so that it never makes one of them run again."""
    labels = expectation_labels(target) | recorded_labels(bases, refreshed, inputs.label)
    if not _sets_own_revision(target):
        # Even an empty one is set, or the image would inherit the commit of its base.
        labels[REVISION_LABEL] = revision or ""
    return labels


def _sets_own_revision(target: Target) -> bool:
    steps = target.containerfile.instructions if target.containerfile else ()
    in_steps = any(step.keyword == "LABEL" and REVISION_LABEL in step.arguments for step in steps)
    return in_steps or REVISION_LABEL in target.labels


def source_repository() -> str:
    """Return the repository's URL in a job on GitHub or GitLab. On GitHub, its label links the package to it."""
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    url = f"{server}/{repository}" if server and repository else os.environ.get("CI_PROJECT_URL", "")
    return printable(url).replace("\n", "")
