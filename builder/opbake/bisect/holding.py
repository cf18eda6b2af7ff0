"""The lines that hold a change back."""

import json
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from opbake.bisect.changes import BASE_KEYS, Kind, base_name, lines_for
from opbake.bisect.mixing import Mixer, Names
from opbake.model.packages import name_of


@dataclass(frozen=True)
class Hold:
    instruction: str
    line: str


def holding_back(mixer: Mixer, names: Names) -> list[Hold]:
    """Say what to write for each of the changes that move together. `opbake lock` then takes the rest back."""
    changes = [change for name, change in mixer.changes.items() if name in names]
    if any(change.kind is Kind.TOOL for change in changes):
        return [Hold("Restore the lock from git, and lock without --upgrade, which moved the build's tools", "")]
    # The packages that are tied to torch or DeepSpeed follow them, unless the team names their versions.
    has_key = any(change.kind is Kind.KEY for change in changes)
    holds = []
    for change in changes:
        if change.kind is Kind.BASE:
            holds += _bases(mixer, change.name)
        elif change.kind is Kind.KEY:
            holds += _key(mixer, change.name)
        elif not has_key or _excluding_lines(mixer, change.name):
            holds.append(_package(mixer, change.name))
    return holds


def _bases(mixer: Mixer, name: str) -> list[Hold]:
    good, holds = mixer.good, []
    for key in BASE_KEYS:
        if base_name(good, mixer.bad, key) == name:
            base = getattr(good.target, key) or good.target.base
            holds.append(Hold("In the matrix, write", f"{key}: {good.lock.pinned(base)}"))
    return holds


def _key(mixer: Mixer, name: str) -> list[Hold]:
    old, new = mixer.good.target, mixer.bad.target
    if name == "deepspeed" and old.deepspeed.git:
        source = {"git": old.deepspeed.git, "ref": mixer.good.lock.deepspeed.commit}
        return [Hold("In the matrix, write", f"deepspeed: {json.dumps(source)}")]
    lines = [f'{name}: "{getattr(old, name)}"  # opbake: hold']
    if name == "torch" and old.toolkit != new.toolkit:
        lines.append(f'{old.accelerator.name}: "{old.toolkit}"')
    if name == "torch" and old.torch_index != new.torch_index:
        lines.append(f"torch_index: {old.torch_index}")
    return [Hold("In the matrix, write", line) for line in lines]


def _excluding_lines(mixer: Mixer, name: str) -> list[str]:
    """List the team's requirements that rule the good version out."""
    pin, target = mixer.good.lock.packages.get(name), mixer.bad.target
    lines = [
        *lines_for(name, mixer.bad),
        *target.constraints,
        *(extension.requirement for extension in target.extensions),
    ]
    own = [line for line in lines if name_of(line) == name]
    return [line for line in own if not (pin and Requirement(line).specifier.contains(pin.version, prereleases=True))]


def _package(mixer: Mixer, name: str) -> Hold:
    change, pinned = mixer.changes[name], mixer.bad.target.pinned.get(name)
    if not change.good:
        return Hold(f"Remove {name} from your requirements", "")
    if any(project.name == name for project in mixer.good.target.local_sources):
        return Hold(f"Restore the earlier {name}, or the requirements that it had", "")
    built = [extension.requirement for extension in mixer.good.target.extensions if extension.name == name]
    asked = [Requirement(line) for line in (*built, *lines_for(name, mixer.good))]
    line = asked[0] if asked else Requirement(name)
    if not line.url:
        line.specifier = SpecifierSet(f"=={mixer.good.lock.packages[name].version}")
    replaced = _excluding_lines(mixer, name) or [text for text in lines_for(name, mixer.bad) if Requirement(text).url]
    if replaced:
        then = f", and make {pinned.source} again" if pinned else ""
        return Hold(f"Write this in place of {replaced[0]}{then}", str(line))
    if pinned and pinned.source == "uv.lock":
        where = "In pyproject.toml under [tool.uv], add this line, and run `uv lock`"
        return Hold(where, f"constraint-dependencies = {json.dumps([f'{name}{line.specifier}'])}")
    if pinned:
        return Hold(f"Make {pinned.source} again, with", str(line))
    return Hold(f"Under {'extensions' if built else 'pip'}:, or in a requirements file, add", str(line))
