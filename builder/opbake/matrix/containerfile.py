"""Reading the team's Containerfile, and checking that it builds on opbake's image."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opbake.host.files import read_text
from opbake.model.containerfile import BASE_IMAGE, Containerfile, Instruction, stages_of
from opbake.model.problems import Problems
from opbake.model.references import Reference

_KEYWORDS = (
    "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER "
    "VOLUME WORKDIR"
)
_FLAG = re.compile(r"""--(?:[^\s"']|"[^"]*"|'[^']*')+\s*""")
_HEREDOC = re.compile(r"""(?:^|\s)\d?<<(-?)["']?([A-Za-z_]\w*)""")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_HOW_TO_START = "Start it with `ARG BASE_IMAGE` and `FROM ${BASE_IMAGE}`."


def read_containerfile(path: Path, problems: Problems) -> Containerfile | None:
    text, file = read_text(path), str(path)
    if re.search(r"\A(#.*\n)*?# *escape *= *`", text, re.IGNORECASE):
        problems.add(1, "opbake does not support the escape directive.", "Continue lines with a backslash.", file)
        return None
    instructions = list(_resolved(instructions_in(text)))
    for each in (each for each in instructions if each.keyword not in _KEYWORDS.split()):
        hint = "Check its spelling, and the backslash at the end of the line before it."
        problems.add(each.line, f"{each.keyword[:40]!r} is not a Containerfile instruction.", hint, file)
    stages = stages_of(instructions)
    if not stages or not stages[-1].is_on_base:
        line = stages[-1].instructions[0].line if stages else 1
        problems.add(line, "The last stage does not build on opbake's image.", _HOW_TO_START, file)
        return None
    known = {BASE_IMAGE, "scratch", *(stage.name for stage in stages), *map(str, range(len(stages)))}
    others = (
        name for each in instructions for name in each.origins if name.lower() not in known and name != BASE_IMAGE
    )
    return Containerfile(path, tuple(instructions), tuple(dict.fromkeys(str(Reference.parse(each)) for each in others)))


def instructions_in(text: str) -> Iterator[Instruction]:
    lines = enumerate(text.split("\n"), start=1)
    # Heredocs take their lines from the same iterator, with their comments and blank lines.
    code = ((number, line.rstrip()) for number, line in lines if line.strip() and not line.lstrip().startswith("#"))
    for number, line in code:
        parts = [line]
        while parts[-1].endswith("\\"):
            parts[-1:] = [parts[-1][:-1], next(code, (0, ""))[1]]
        keyword, rest = [*"".join(parts).split(maxsplit=1), "", ""][:2]
        keyword, flags, position = keyword.upper(), [], 0
        while flag := _FLAG.match(rest, position):
            flags.append(flag[0].rstrip())
            position = flag.end()
        bodies = []
        unquoted = re.sub(r"""(?<![<-])("[^"]*"|'[^']*')""", "", rest)
        for strips_tabs, end in _HEREDOC.findall(unquoted) if keyword in ("RUN", "COPY", "ADD") else ():
            for _, body in lines:
                bodies.append(f"\n{body}")
                if (body.lstrip("\t") if strips_tabs else body) == end:
                    break
        yield Instruction(keyword, tuple(flags), rest[position:].strip(), "".join(bodies), number)


def _resolved(instructions: Iterator[Instruction]) -> Iterator[Instruction]:
    """Each FROM gets the defaults of the arguments above the first one, as the images must be pulled beforehand."""
    defaults: dict[str, str] = {}
    is_global = True

    def value_of(match: re.Match[str]) -> str:
        name = match[1] or match[3]
        return BASE_IMAGE if name == "BASE_IMAGE" else defaults.get(name) or match[2] or ""

    for each in instructions:
        is_global = is_global and each.keyword != "FROM"
        if is_global and each.keyword == "ARG":
            for name, value in re.findall(r"""(\w+)=["']?([^\s"']*)""", each.arguments):
                defaults[name] = _VARIABLE.sub(value_of, value)
        if each.keyword == "FROM":
            each = replace(each, arguments=_VARIABLE.sub(value_of, each.arguments).replace('"', ""))
        yield each
