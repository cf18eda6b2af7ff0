"""Reading the team's Containerfile, and checking that it builds on opbake's image."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opbake.host.files import read_text
from opbake.model.containerfile import BASE_IMAGE, Containerfile, Instruction, expand, stages_of
from opbake.model.problems import Problems
from opbake.model.references import Reference

_KEYWORDS = (
    "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER "
    "VOLUME WORKDIR"
)
_FLAG = re.compile(r"""--(?:[^\s"']|"[^"]*"|'[^']*')+\s*""")
_HEREDOC = re.compile(r"""(?:^|\s)\d?<<(-?)["']?([A-Za-z_]\w*)""")
_HOW_TO_START = "Start it with `ARG BASE_IMAGE` and `FROM ${BASE_IMAGE}`."


def read_containerfile(path: Path, context: Path, problems: Problems) -> Containerfile | None:
    text, file = read_text(path), str(path)
    if re.search(r"\A(#.*\n)*?# *escape *= *`", text, re.IGNORECASE):
        problems.add(1, "opbake does not support the escape directive.", "Continue lines with a backslash.", file)
        return None
    instructions = list(_resolved(instructions_in(text)))
    for step in instructions:
        if step.keyword not in _KEYWORDS.split():
            hint = "Check its spelling, and the backslash at the end of the line before it."
            problems.add(step.line, f"{step.keyword[:40]!r} is not a Containerfile instruction.", hint, file)
        elif step.keyword in ("COPY", "ADD") and len(step.copy_words) < 2:
            hint = f"Write it as `{step.keyword} SOURCE DESTINATION`."
            problems.add(step.line, f"{step.keyword} needs a source and a destination.", hint, file)
    stages = stages_of(instructions)
    if not stages or not stages[-1].is_on_base:
        line = stages[-1].instructions[0].line if stages else 1
        problems.add(line, "The last stage does not build on opbake's image.", _HOW_TO_START, file)
        return None
    known = {"scratch", *(stage.name for stage in stages), *map(str, range(len(stages)))}
    origins = [origin for step in instructions for origin in step.origins if origin != BASE_IMAGE]
    images = [str(Reference.parse(origin)) for origin in origins if origin.lower() not in known]
    return Containerfile(path, context, tuple(instructions), tuple(dict.fromkeys(images)))


def instructions_in(text: str) -> Iterator[Instruction]:
    lines = enumerate(text.split("\n"), start=1)
    # Heredocs take their lines from the same iterator, with their comments and blank lines.
    code = ((number, line.rstrip()) for number, line in lines if line.strip() and not line.lstrip().startswith("#"))
    for number, line in code:
        while line.endswith("\\"):
            _, following = next(code, (0, " "))
            line = line[:-1] + following
        keyword, rest = [*line.split(maxsplit=1), "", ""][:2]
        keyword = keyword.upper()
        flags = []
        while flag := _FLAG.match(rest):
            flags.append(flag[0].rstrip())
            rest = rest[flag.end() :]
        heredocs = _read_heredocs(rest, lines) if keyword in ("RUN", "COPY", "ADD") else ""
        yield Instruction(keyword, tuple(flags), rest.strip(), heredocs, number)


def _read_heredocs(arguments: str, lines: Iterator[tuple[int, str]]) -> str:
    """Take the bodies of the heredocs that an instruction opens from the lines that follow it."""
    bodies = ""
    unquoted = re.sub(r"""(?<![<-])("[^"]*"|'[^']*')""", "", arguments)
    for strips_tabs, end in _HEREDOC.findall(unquoted):
        for _, line in lines:
            bodies += f"\n{line}"
            if line == end or (strips_tabs and line.lstrip("\t") == end):
                break
    return bodies


def _resolved(instructions: Iterator[Instruction]) -> Iterator[Instruction]:
    """Give each FROM the defaults of the arguments above the first one, as its image must be pulled beforehand."""
    defaults = {"BASE_IMAGE": BASE_IMAGE}
    is_global = True
    for step in instructions:
        if step.keyword == "FROM":
            is_global = False
            step = replace(step, arguments=expand(step.arguments, defaults).replace('"', ""))
        elif step.keyword == "ARG" and is_global:
            defaults = step.with_defaults(defaults) | {"BASE_IMAGE": BASE_IMAGE}
        yield step
