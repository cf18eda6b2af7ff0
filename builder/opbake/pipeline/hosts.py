"""The hosts that a target's build downloads from, apart from those in the machine's settings."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from string import Template

from opbake.host.files import read_text
from opbake.model.errors import BadInput
from opbake.model.target import Target
from opbake.pipeline.team_files import team_files

_HOST = re.compile(r"https?://(?:[^/\s@]*@)?(\w[\w.-]*)", re.IGNORECASE)
# A project's files also give its home page, which no build visits.
_REQUIREMENT_URL = re.compile(r"(?:@ *|git\+)https?://\S+")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
_ASSIGNMENT = re.compile(r"""(\w+)=["']?([^\s"']*)""")
_COMMENT = re.compile(r"(^|\s)#.*")


def hosts_used_by(target: Target) -> frozenset[str]:
    """Collect the hosts of the URLs in a target's requirements and steps. Only these get a netrc entry."""
    # What is left out is not read by opbake's own steps.
    requests = replace(target, labels={}, env={}, checks=(), containerfile=None)
    texts = [json.dumps(requests.settings()), *_project_requirements(target), *_team_steps(target)]
    return frozenset(host.lower() for text in texts for host in _HOST.findall(text))


def _project_requirements(target: Target) -> Iterator[str]:
    for package in target.local_sources:
        for pattern in _PROJECT_FILES:
            for path in package.path.glob(pattern):
                yield from _REQUIREMENT_URL.findall(_without_comments(path))


def _team_steps(target: Target) -> Iterator[str]:
    """Yield the commands of the team's steps with their variables filled in, and the files that they name."""
    if not target.containerfile:
        return
    variables = dict(target.env)
    commands = list(target.env.values())
    for step in target.containerfile.instructions:
        if step.keyword in ("ARG", "ENV", "RUN"):
            command = Template(_COMMENT.sub("", step.arguments + step.heredocs)).safe_substitute(variables)
            variables.update(_ASSIGNMENT.findall(command))
            commands.append(command)
    yield from commands
    # Such as the file in `RUN pip install -r requirements.txt`, or a script.
    words = set(re.findall(r"[\w.-]+", " ".join(commands)))
    for path in team_files(target).values():
        if isinstance(path, Path) and path.name in words and path.is_file():
            yield _without_comments(path)


def _without_comments(path: Path) -> str:
    # A file that is too large to be a script or a list of requirements is passed over.
    with contextlib.suppress(BadInput):
        return _COMMENT.sub("", read_text(path))
    return ""
