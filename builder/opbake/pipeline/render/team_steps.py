"""The team's Containerfile as the last stages of the rendered one, so that one engine command builds it all.

Its context becomes a subfolder, its stages get names that cannot clash with opbake's, and its RUN steps get the
machine's settings.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opbake.host.dockerignore import from_root
from opbake.host.trees import hash_of
from opbake.model.containerfile import (
    BASE_IMAGE,
    FROM_FLAG,
    REMOTE_SOURCE,
    Containerfile,
    Instruction,
    escape_open_quotes,
    mounted_source,
    stages_of,
    unquote,
)
from opbake.model.references import Reference
from opbake.pipeline.team_files import STEPS_CONTEXT

SECRET_MOUNTS = tuple(f"--mount=type=secret,id={name},mode=0444" for name in ("settings", "ca", "netrc"))

_BASE_STAGE = "final"
_LOAD_SETTINGS = ". /opt/opbake/guest/steps/step.sh;"
_POSIX_SHELL = re.compile(r'"[\w/]*\b(ba|da|z)?sh"')
_ONLY_HEREDOC = re.compile(r"<<\S+")


def global_arguments(containerfile: Containerfile) -> list[str]:
    """Return the ARG lines above the first FROM, which must also stand above opbake's."""
    first = [step.keyword for step in containerfile.instructions].index("FROM")
    above = containerfile.instructions[:first]
    return [str(step) for step in above if step.arguments.partition("=")[0] != "BASE_IMAGE"]


def team_steps(containerfile: Containerfile, files: Mapping[str, str | Path]) -> Iterator[str]:
    """Yield the team's instructions, rewritten for the rendered context."""
    names = {BASE_IMAGE: _BASE_STAGE, "scratch": "scratch"}
    for number, stage in enumerate(stages_of(containerfile.instructions)):
        start, *steps = stage.instructions
        yield f"\nFROM {' '.join([*start.flags, _renamed(start.origins[0], names)])} AS team-{stage.name}"
        names |= dict.fromkeys((stage.name, str(number)), f"team-{stage.name}")
        has_settings = stage.is_on_base
        for step in steps:
            step = _with_renamed_origins(step, names)
            if step.keyword == "SHELL":
                has_settings = stage.is_on_base and bool(_POSIX_SHELL.search(step.arguments))
            elif step.copies_from_context:
                step = _with_moved_sources(step)
            elif step.keyword == "RUN":
                yield from _mount_hashes(step, files)
                step = replace(step, flags=tuple(map(_with_moved_mount, step.flags)))
                if has_settings:
                    step = _with_settings(step)
            yield str(step)


def _renamed(origin: str, names: Mapping[str, str]) -> str:
    return names.get(origin) or names.get(origin.lower()) or str(Reference.parse(origin))


def _with_renamed_origins(step: Instruction, names: Mapping[str, str]) -> Instruction:
    flags = [FROM_FLAG.sub(lambda match: _renamed(match[0], names), flag) for flag in step.flags]
    return replace(step, flags=tuple(flags))


def _moved(source: str, folder: str = STEPS_CONTEXT) -> str:
    return f"{folder}/{from_root(source)}"


def _with_moved_sources(step: Instruction) -> Instruction:
    words = [escape_open_quotes(word) for word in step.copy_words]
    # --parents keeps the part of a path that follows `/./`.
    keeps_parents = any(flag.startswith("--parents") for flag in step.flags)
    for number, source in enumerate(words[:-1]):
        if REMOTE_SOURCE.match(unquote(source)):
            continue
        if keeps_parents and "/./" in source:
            dropped, _, kept = source.partition("/./")
            words[number] = _moved(kept, f"{_moved(dropped).rstrip('/')}/.")
        else:
            words[number] = _moved(source, f"{STEPS_CONTEXT}/." if keeps_parents else STEPS_CONTEXT)
    if step.heredocs:
        return replace(step, arguments=" ".join(words))
    return replace(step, arguments=json.dumps(words, ensure_ascii=False))


def _mount_hashes(step: Instruction, files: Mapping[str, str | Path]) -> Iterator[str]:
    """Yield an ARG for each mount. Podman reuses a step whose mounted files have changed, but not after a new ARG."""
    for source in filter(None, map(mounted_source, step.flags)):
        mounted = {name: file for name, file in files.items() if PurePosixPath(name).is_relative_to(_moved(source))}
        yield f"ARG OPBAKE_MOUNTED={hash_of(mounted or files)[:16]}"


def _with_moved_mount(flag: str) -> str:
    source = mounted_source(flag)
    if not source:
        return flag
    options = unquote(flag).removeprefix("--mount=").split(",")
    others = [option for option in options if not re.match("(source|src|type)=", option)]
    mount = ",".join(["type=bind", f"source={_moved(source).rstrip('/')}", *others])
    return f'--mount="{mount}"' if re.search(r"[\s']", mount) else f"--mount={mount}"


def _with_settings(step: Instruction) -> Instruction:
    """Give a RUN the machine's settings. Without them, pip would look for a private package on PyPI."""
    if "--network=none" in step.flags:
        return step
    if step.json_words:
        # The function hides the arguments from step.sh, which would run them in another folder.
        script = f'load() {{ {_LOAD_SETTINGS} }}; load; exec "$@"'
        step = replace(
            step, arguments=json.dumps(["/bin/sh", "-c", script, "sh", *step.json_words], ensure_ascii=False)
        )
    elif not _ONLY_HEREDOC.fullmatch(step.arguments):
        step = replace(step, arguments=f"{_LOAD_SETTINGS} {step.arguments}")
    else:
        step = _with_settings_in_heredoc(step)
    own_options = {option for flag in step.flags for option in flag.split(",")}
    mounts = [mount for mount in SECRET_MOUNTS if mount.split(",")[1] not in own_options]
    return replace(step, flags=(*mounts, *step.flags))


def _with_settings_in_heredoc(step: Instruction) -> Instruction:
    """Load the settings for a RUN whose heredoc is the script. The engine hands one with a `#!` to that program."""
    if not step.heredocs.lstrip().startswith("#!"):
        return replace(step, heredocs=f"\n{_LOAD_SETTINGS}{step.heredocs}")
    end = step.heredocs.rpartition("\n")[2].strip()
    # Quotes around the end word keep the shell from expanding the script. /dev/shm is no part of a layer.
    operator = "<<-" if step.arguments.startswith("<<-") else "<<"
    script = "/dev/shm/opbake-script"
    interpreter = step.heredocs.lstrip().partition("\n")[0].removeprefix("#!").strip()
    return replace(step, arguments=f"{_LOAD_SETTINGS} cat {operator}'{end}' > {script} && {interpreter} {script}")
