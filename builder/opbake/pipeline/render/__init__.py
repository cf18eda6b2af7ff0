"""From a target to a Plan, whose context any engine can build."""

import functools
import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from opbake import guest
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.lock import Lock
from opbake.model.platforms import DEFAULT_PLATFORM, Platform
from opbake.model.target import VENV, Target
from opbake.model.versions import major_minor
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.render import quoting
from opbake.pipeline.render.labels import early_labels, last_labels
from opbake.pipeline.render.layout import lay_out
from opbake.pipeline.render.requests import step_requests
from opbake.pipeline.render.team_steps import SECRET_MOUNTS, global_arguments, team_steps
from opbake.pipeline.stages.plan import Plan
from opbake.pipeline.team_files import team_files

IMAGE_UID = 10001
_SYSTEM_SCRIPT = "guest/steps/system.sh"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opbake", "containerfiles"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(shell_words=shlex.join, assignments=quoting.assignments)
    return environment


@functools.cache
def _guest_files(platform: Platform) -> dict[str, str]:
    root = Path(guest.__file__).parent
    files = (path for path in root.rglob("*") if path.suffix in (".py", ".sh"))
    # These are sent when an image is verified. Left out here, a change to them rebuilds nothing.
    built_with = (path for path in files if path.relative_to(root).parts[0] not in ("probe", "soak"))
    texts = {f"guest/{path.relative_to(root)}": path.read_text(encoding="utf-8") for path in built_with}
    texts[_SYSTEM_SCRIPT] = (
        texts[_SYSTEM_SCRIPT].replace("@MACHINE@", platform.machine).replace("@TITLE@", platform.title)
    )
    return texts


def plan_build(
    target: Target,
    lock: Lock | None = None,
    bases: Mapping[str, str] | None = None,
    refreshed: str = "",
    wheels: Mapping[str, Path] | None = None,
    revision: str | None = None,
) -> Plan:
    """Lay out the target's stages, and render each one.

    `bases` gives the image to use for each one that the target names, and `refreshed` the time of an OS upgrade.
    `wheels` are the machine's local files, by their place in the context. `revision` is the team's commit.
    """
    bases = bases or {name: lock.pinned(name) if lock else name for name in target.bases}
    wheels = wheels or {}
    requests, own_files = step_requests(target, lock, wheels), team_files(target)
    header, own_steps = [f"# {target.id}: rendered by opbake. Change the matrix, not this file."], []
    if target.platform is not DEFAULT_PLATFORM:
        header.append(f"# Build it with --platform {target.platform}.")
    if target.containerfile:
        header += global_arguments(target.containerfile)
        own_steps = list(team_steps(target.containerfile, own_files))
    render = functools.partial(
        _templates().get_template(f"{target.accelerator.name}.j2").render,
        target=target,
        toolkit=major_minor(target.toolkit),
        labels=early_labels(target, bases),
        recorded=last_labels(target, bases, refreshed, Inputs.of(target, lock, wheels), revision),
        team_steps=own_steps,
        secrets=" ".join(SECRET_MOUNTS),
        venv=VENV,
        uid=IMAGE_UID,
    )
    stages = [replace(stage, text=render(stage=stage)) for stage in lay_out(target, lock, bases, requests, refreshed)]
    contents: dict[str, str | Path] = {
        **_guest_files(target.platform),
        **{f"steps/{name}.json": request.to_json() + "\n" for name, request in requests.items()},
        f"{PACKAGE_LINKS}/README": "Wheels put here are used along with the package index.\n",
        f"{SOURCE_LINKS}/README": "DeepSpeed's source archive, if put here, is used instead of the index's.\n",
        **own_files,
    }
    return Plan({stage.name: stage for stage in stages}, contents, wheels, "\n".join(header) + "\n", target.platform)


def refresh_time() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
