"""The team's Containerfile as the last stages of the rendered one, so that one engine command builds it all.

Its context becomes a subfolder, its stages get names that cannot clash with opbake's, and its RUN steps get the
machine's settings.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opbake.host.trees import hash_of
from opbake.model.containerfile import BASE_IMAGE, FROM_FLAG, Containerfile, Instruction, Stage, stages_of
from opbake.model.references import Reference
from opbake.pipeline.team_files import STEPS_CONTEXT

SECRET_MOUNTS = tuple(f"--mount=type=secret,id={name},mode=0444" for name in ("settings", "ca", "netrc"))

_BASE_STAGE = "final"
_LOAD_SETTINGS = ". /opt/opbake/guest/steps/step.sh;"
_REMOTE = re.compile(r"\w+://|git@|<<")


def global_arguments(containerfile: Containerfile) -> list[str]:
    """Those above its first FROM. They must also stand above opbake's."""
    first = next(number for number, each in enumerate(containerfile.instructions) if each.keyword == "FROM")
    return [
        str(each) for each in containerfile.instructions[:first] if each.arguments.partition("=")[0] != "BASE_IMAGE"
    ]


def team_steps(containerfile: Containerfile, files: Mapping[str, Path]) -> Iterator[str]:
    stages = stages_of(containerfile.instructions)
    names = {BASE_IMAGE: _BASE_STAGE, "scratch": "scratch"}
    for number, stage in enumerate(stages):
        start, *steps = stage.instructions
        yield f"\nFROM {' '.join([*start.flags, _renamed(start.origins[0], names)])} AS team-{stage.name}"
        names |= dict.fromkeys((stage.name, str(number)), f"team-{stage.name}")
        yield from _steps(stage, [_with_renamed_origins(each, names) for each in steps], files)


def _renamed(origin: str, names: Mapping[str, str]) -> str:
    return names.get(origin) or names.get(origin.lower()) or str(Reference.parse(origin))


def _with_renamed_origins(step: Instruction, names: Mapping[str, str]) -> Instruction:
    return replace(step, flags=tuple(FROM_FLAG.sub(lambda m: _renamed(m[0], names), flag) for flag in step.flags))


def _steps(stage: Stage, steps: list[Instruction], files: Mapping[str, Path]) -> Iterator[str]:
    has_settings = stage.is_on_base
    for step in steps:
        if step.keyword == "SHELL":
            has_settings = stage.is_on_base and bool(re.match(r'\[\s*"[\w/]*\b(ba|da)?sh"', step.arguments))
        elif step.keyword in ("COPY", "ADD") and not step.origins:
            step = _with_moved_sources(step)
        elif step.keyword == "RUN":
            mounts = {flag: _context_mount(flag) for flag in step.flags}
            for source in filter(None, mounts.values()):
                # Podman reuses a step whose mounted files have changed, but not one after a changed ARG.
                mounted = {name: path for name, path in files.items() if PurePosixPath(name).is_relative_to(source)}
                yield f"ARG OPBAKE_MOUNTED={hash_of(mounted if mounted else files)[:16]}"
            flags = [_with_source(flag, source) if source else flag for flag, source in mounts.items()]
            step = (
                _with_settings(replace(step, flags=tuple(flags))) if has_settings else replace(step, flags=tuple(flags))
            )
        yield str(step)


def _moved(source: str, pivot: str = "") -> str:
    # As with any context, a path cannot lead out of it.
    return f"{STEPS_CONTEXT}{pivot}{posixpath.normpath('/' + source.lstrip('/'))}"


def _with_moved_sources(step: Instruction) -> Instruction:
    words = _as_json(step.arguments) or ([] if step.heredocs else shlex.split(step.arguments.replace("\\", "\\\\")))
    if len(words) < 2:
        return step
    *sources, destination = words
    # --parents keeps the part of a path that follows `/./`.
    pivot = "/." if any(flag.startswith("--parents") for flag in step.flags) else ""
    moved = [source if _REMOTE.match(source) else _moved(source, pivot) for source in sources]
    return replace(step, arguments=json.dumps([*moved, destination], ensure_ascii=False))


def _as_json(arguments: str) -> list[str]:
    try:
        words = json.loads(arguments)
    except ValueError:
        return []
    return words if isinstance(words, list) and all(isinstance(word, str) for word in words) else []


def _context_mount(flag: str) -> str:
    """The place in the rendered context that a flag of RUN mounts, if it mounts one."""
    if not flag.startswith("--mount="):
        return ""
    options = dict(option.partition("=")[::2] for option in flag.removeprefix("--mount=").split(","))
    if options.get("type", "bind") != "bind" or "from" in options:
        return ""
    return _moved(options.get("source") or options.get("src") or ".").rstrip("/")


def _with_source(flag: str, source: str) -> str:
    options = [each for each in flag.removeprefix("--mount=").split(",") if not re.match("(source|src|type)=", each)]
    return f"--mount={','.join(['type=bind', f'source={source}', *options])}"


def _with_settings(step: Instruction) -> Instruction:
    """An argument list has no shell to load them, and a heredoc may be for any interpreter."""
    if step.heredocs or _as_json(step.arguments) or "--network=none" in step.flags:
        return step
    mounts = [mount for mount in SECRET_MOUNTS if not any(mount.split(",")[1] in own.split(",") for own in step.flags)]
    return replace(step, flags=(*mounts, *step.flags), arguments=f"{_LOAD_SETTINGS} {step.arguments}")
