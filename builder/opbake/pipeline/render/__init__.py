"""From a target to a build context that any engine can build."""

import functools
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from opbake import guest
from opbake.host.trees import OUTPUT_MARK
from opbake.host.trees import copy_files as copy_files
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.lock import Lock
from opbake.model.labels import descriptive_labels as descriptive_labels
from opbake.model.labels import recorded_labels as recorded_labels
from opbake.model.target import VENV, Target
from opbake.model.text import printable as printable
from opbake.model.versions import major_minor
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.render import quoting, requests
from opbake.pipeline.render.labels import early_labels, last_labels
from opbake.pipeline.render.team_steps import SECRET_MOUNTS, global_arguments, team_steps
from opbake.pipeline.team_files import LOCAL_PACKAGES as LOCAL_PACKAGES
from opbake.pipeline.team_files import STEPS_CONTEXT as STEPS_CONTEXT
from opbake.pipeline.team_files import team_files

IMAGE_UID = 10001


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opbake", "containerfiles"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(shell_words=quoting.shell_words, assignments=quoting.assignments)
    return environment


@functools.cache
def _guest_files() -> dict[str, str]:
    root = Path(guest.__file__).parent
    files = (path for path in root.rglob("*") if path.suffix in (".py", ".sh"))
    # These are sent when an image is verified. Left out here, a change to them rebuilds nothing.
    built_with = (path for path in files if path.relative_to(root).parts[0] not in ("probe", "soak"))
    return {f"guest/{path.relative_to(root)}": path.read_text(encoding="utf-8") for path in built_with}


def context_files(
    target: Target,
    lock: Lock | None = None,
    bases: Mapping[str, str] | None = None,
    refreshed: str = "",
    wheels: Mapping[str, Path] | None = None,
) -> dict[str, str]:
    """All but the team's own files.

    `bases` gives the image to use for each one that the target names, and `refreshed` the time of an OS upgrade.
    `wheels` are the machine's local files, by their place in the context.
    """
    bases = bases or {name: lock.pinned(name) if lock else name for name in target.bases}
    steps = requests.step_requests(target, lock, wheels or {})
    template = _templates().get_template(f"{target.accelerator.name}.j2")
    containerfile = template.render(
        target=target,
        toolkit=major_minor(target.toolkit),
        bases=bases,
        steps=steps,
        torch_parts=[step for step in steps if step.startswith("torch-")],
        extras_parts=[step for step in steps if step.startswith("extras-")],
        labels=early_labels(target, bases),
        recorded=last_labels(target, bases, refreshed, Inputs.of(target, lock, wheels)),
        refreshed=refreshed,
        build_packages=requests.build_packages(target),
        runtime_packages=requests.runtime_packages(target),
        team_arguments=global_arguments(target.containerfile) if target.containerfile else (),
        team_steps=team_steps(target.containerfile, team_files(target)) if target.containerfile else (),
        secrets=" ".join(SECRET_MOUNTS),
        venv=VENV,
        uid=IMAGE_UID,
    )
    return {
        "Containerfile": containerfile + "\n",
        **_guest_files(),
        **{f"steps/{step}.json": request.to_json() + "\n" for step, request in steps.items()},
        "steps/tools.txt": "\n".join(requests.tool_requirements(lock)) + "\n",
        f"{PACKAGE_LINKS}/README": "Wheels put here are used along with the package index.\n",
        f"{SOURCE_LINKS}/README": "DeepSpeed's source archive, if put here, is used instead of the index's.\n",
        OUTPUT_MARK: "",
    }


def refresh_time() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
