"""Does the image start as it is configured, and do its launchers run?"""

from collections.abc import Iterator

from opbake.guest.probe.launchers import LAUNCHERS
from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules.other_packages import worst_of
from opbake.verify.start_facts import Collisions, Fault, StartFacts

_AS_ROOT = "In a step under USER 0, run"
_ADD_IT = "Correct the name, or copy or install the program."
# For each kind of fault, what is wrong and its fix.
_FAULTS = {
    "no-user": (
        "USER names {subject}, who has no account in /etc/passwd.",
        f"{_AS_ROOT} `useradd --create-home {{subject}}`. Or give USER a number.",
    ),
    "no-group": (
        "USER names the group {subject}, which is not in /etc/group.",
        f"{_AS_ROOT} `groupadd {{subject}}`. Or give the group as a number.",
    ),
    "workdir-not-a-folder": ("WORKDIR {subject} is not a folder.", "Make it one, or choose another WORKDIR."),
    "workdir-closed": (
        "The image's user may not enter WORKDIR {subject}.",
        f"{_AS_ROOT} `chmod a+rx` on it and on the folders above it. Or choose another WORKDIR.",
    ),
    "not-on-path": ("`{subject}` is not on the PATH.", f"{_ADD_IT} In a list, each argument is a string of its own."),
    "missing": ("{subject} does not exist.", _ADD_IT),
    "not-a-file": ("{subject} is not a file.", "Name the program, and not its folder."),
    "closed": (
        "the image's user may not read {subject}.",
        f"{_AS_ROOT} `chmod a+rx` on it and on the folders above it.",
    ),
    "not-executable": ("the image's user may not execute {subject}.", f"{_AS_ROOT} `chmod a+rx {{subject}}`."),
    "no-shebang": (
        "{subject} is no binary, and does not start with `#!`.",
        "Make its first line name its interpreter, as `#!/bin/sh` does, with nothing before it.",
    ),
    "carriage-return": (
        "the first line of {subject} ends in a carriage return.",
        "Save it with Unix line endings, and keep them with `* text=auto eol=lf` in .gitattributes.",
    ),
    "no-interpreter": (
        "{subject} needs the interpreter `{detail}`, which is missing or cannot be executed.",
        "Correct its first line, or install that interpreter.",
    ),
    "other-processor": ("{subject} is built for another processor.", "Use its build for the image's platform."),
    "no-library": (
        "{subject} needs {detail}, which the image lacks.",
        "Add the package that has it under system:, or use a build of the program for this distribution.",
    ),
    "no-script": ("{subject} is missing, or the image's user may not read it.", "Copy it in, readable by all."),
}


def start(evidence: Evidence) -> Finding | None:
    """Give one finding for all that a start needs, as bad as the worst."""
    found = evidence.start
    if found is None:
        return None
    if found.setup:
        return failed(*_describe(found.setup))
    if not found.ending.ok:
        fix = "Run the image with no options to see the whole error. Its user must be able to run Python."
        return failed(f"Python does not start as the image's user, in its working directory: {found.ending}", fix)
    findings = [
        *_of_command(found),
        *_of_collisions(found.collisions.value or Collisions(), evidence.facts),
        *_of_launchers(found, evidence.facts),
    ]
    if found.has_own_user and found.uid == 0:
        message = "The image runs as root, which Kubernetes refuses under runAsNonRoot."
        findings.append(warned(message, "End its Containerfile with a USER other than root, such as USER 10001:10001."))
    answers = (found.entrypoint, found.command, found.launchers, found.collisions)
    findings += [skipped(f"A part of it could not be examined: {answer}.") for answer in answers if answer.broke]
    if findings:
        return worst_of(findings)
    launchers = ", ".join(found.launchers.value or ())
    return passed(f"Its command can start, no package is hidden or overwritten, and these launchers run: {launchers}.")


def _describe(fault: Fault) -> tuple[str, str]:
    message, fix = _FAULTS.get(fault.kind, _FAULTS["missing"])
    return message.format(**fault.model_dump()), fix.format(**fault.model_dump())


def _of_command(found: StartFacts) -> Iterator[Finding]:
    if found.entrypoint.value:
        message, fix = _describe(found.entrypoint.value)
        yield failed(f"ENTRYPOINT cannot start: {message}", fix)
    elif found.command.value:
        message, fix = _describe(found.command.value)
        if found.command.value.kind == "no-script":
            yield warned(f"CMD cannot start: {message}", f"{fix} Ignore this if your jobs mount it.")
        else:
            yield failed(f"CMD cannot start: {message}", fix)


def _of_collisions(found: Collisions, facts: Facts) -> Iterator[Finding]:
    for hidden in found.hidden:
        if hidden.needed_by or hidden.module in facts.loaded_modules:
            message = f"{hidden.path} hides {hidden.real} from `import {hidden.module}`."
            yield failed(message, "Rename it, or move it out of the working directory and off PYTHONPATH.")
    for lost in found.overwritten:
        others = " or ".join(lost.others)
        message = f"{others} has replaced {lost.path}, which {lost.package} ships and needs, with other code."
        fix = f"Install only one of {lost.package} and {others}, or move the file into a package of its own name."
        if lost.needed_by not in ("", lost.package):
            message += f" {lost.needed_by} uses {lost.package}."
        if lost.brought_by:
            fix += f" {others} comes with {', '.join(lost.brought_by)}: choose a release or variant without it."
        yield (failed if lost.needed_by else warned)(message, fix)


def _of_launchers(found: StartFacts, facts: Facts) -> Iterator[Finding]:
    faults = {name: fault for name, fault in (found.launchers.value or {}).items() if fault}
    for name, fault in faults.items():
        yield failed(f"The `{name}` command cannot start: {_describe(fault)[0]}", _restore(name))
    if facts.launchers.value is None:
        yield skipped(f"The launchers were not run: {facts.import_failure or facts.launchers}")
        return
    for name, answer in facts.launchers.value.items():
        if not answer.ok and name not in faults:
            yield failed(f"The launcher `{name}` does not run: {str(answer).rstrip('.')}.", _restore(name))


def _restore(launcher: str) -> str:
    package = LAUNCHERS.get(launcher, "deepspeed")
    return f"Remove the step that deletes or changes this part of {package}, and keep Python's folder on the PATH."
