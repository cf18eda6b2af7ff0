"""Telling whether a command would start for this user, without running it."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from . import elf

_SHELLS = ("sh", "bash", "dash", "zsh", "ash")
# These run the command that follows their own options.
_WRAPPERS = ("env", "tini", "tini-static", "dumb-init", "catatonit", "nohup")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OPERATORS = "();<>|&\n"
# What a shell has yet to expand, or what changes where programs and modules are found.
_UNKNOWN = re.compile(r"[$`*?~{]|^(PYTHON|LD_LIBRARY_)?PATH=")
_DEEPEST_SHEBANG = 4


class WouldNotStart(Exception):
    """Its arguments are the kind of fault, the file, and a detail."""


def find_program(name: str) -> str:
    """Find a program as `execvp` does. One that cannot be executed is the last resort, so that the error names it."""
    if "/" in name:
        return name
    present = (str(Path(folder, name)) for folder in os.get_exec_path() if os.path.lexists(Path(folder, name)))
    return shutil.which(name) or next(present, "")


def shebang_of(path: str) -> list[str]:
    """Return a script's interpreter, and its one argument if it has one. The kernel does not strip a CR."""
    with Path(path).open("rb") as file:
        line = file.readline(256).rstrip(b"\n")
    return re.split("[ \t]+", os.fsdecode(line[2:]).strip(" \t"), maxsplit=1) if line.startswith(b"#!") else []


def is_this_python(program: str) -> bool:
    """Tell by the folder too, as a virtualenv's Python is a link to another."""
    found, own = Path(find_program(program)), Path(sys.executable)
    return found.resolve() == own.resolve() and found.parent.resolve() == own.parent.resolve()


def require_program(name: str, *, by_shell: bool = False, depth: int = 0) -> None:
    """Raise unless the kernel would execute it. A shell also runs a script that has no `#!`."""
    path = find_program(name)
    if not path:
        raise WouldNotStart("not-on-path", name)
    try:
        Path(path).stat()
    except PermissionError:
        raise WouldNotStart("closed", path) from None
    except OSError:
        raise WouldNotStart("missing", path) from None
    if not Path(path).is_file():
        raise WouldNotStart("not-a-file", path)
    if not os.access(path, os.X_OK):
        raise WouldNotStart("not-executable", path)
    if not os.access(path, os.R_OK):
        raise WouldNotStart("closed", path)
    with Path(path).open("rb") as file:
        start = file.read(64)
    if start.startswith(elf.MAGIC) and len(start) == 64:
        _require_binary(path)
    elif any(shebang_of(path)) and depth < _DEEPEST_SHEBANG:
        _require_interpreter(path, depth)
    elif not by_shell:
        raise WouldNotStart("no-shebang", path)


def _require_binary(path: str) -> None:
    if elf.kind_of(path) != elf.kind_of(sys.executable):
        raise WouldNotStart("other-processor", path)
    loader = elf.loader_of(path)
    if loader and not Path(loader).exists():
        raise WouldNotStart("no-library", path, loader)
    missing = elf.unresolved(os.path.realpath(path)) if loader == elf.loader_of(sys.executable) else []
    # The driver's libraries arrive with the card.
    missing = [name for name in missing if not name.startswith(("libcuda.so", "libnvidia-"))]
    if missing:
        raise WouldNotStart("no-library", path, ", ".join(missing))


def _require_interpreter(script: str, depth: int) -> None:
    words = shebang_of(script)
    if words[-1].endswith("\r"):
        raise WouldNotStart("carriage-return", script)
    interpreter, argument = words[0], "".join(words[1:])
    try:
        require_program(interpreter if "/" in interpreter else f"./{interpreter}", depth=depth + 1)
        if Path(interpreter).name == "env":
            # Only with -S does env split what follows it.
            _require_wrapped(argument[2:].split() if argument.startswith("-S") else words[1:], depth + 1)
    except WouldNotStart as fault:
        raise WouldNotStart("no-interpreter", script, fault.args[1]) from None


def require_command(words: Sequence[str], *, by_shell: bool = False, depth: int = 0) -> None:
    """Raise if a command would not start. It is followed through shells, wrappers and Python, as far as is certain."""
    if not words:
        return
    require_program(words[0], by_shell=by_shell, depth=depth)
    name, arguments = Path(words[0]).name, list(words[1:])
    if name in _WRAPPERS:
        _require_wrapped(arguments, depth)
    elif name in _SHELLS:
        _require_shell(words[0], arguments)
    elif re.fullmatch(r"python[\d.]*", name):
        _require_python(words[0], arguments)


def _require_wrapped(arguments: Sequence[str], depth: int) -> None:
    for position, word in enumerate(arguments):
        is_known_option = word in ("--", "-g", "-s", "-v", "--single-child")
        if _UNKNOWN.search(word) or (word.startswith("-") and not is_known_option):
            return
        if not (is_known_option or _ASSIGNMENT.match(word)):
            require_command(arguments[position:], by_shell=True, depth=depth)
            return


def _require_script(path: str) -> None:
    if not os.access(path, os.R_OK):
        raise WouldNotStart("no-script", path)


def _require_python(python: str, arguments: list[str]) -> None:
    while arguments and re.fullmatch("-[uBOsEIbq]+", arguments[0]):
        del arguments[0]
    if arguments and not arguments[0].startswith("-"):
        _require_script(arguments[0])
    elif len(arguments) > 1 and arguments[0] == "-m" and is_this_python(python):
        # To look for a submodule would run its package's code.
        package = arguments[1].partition(".")[0]
        if not (
            importlib.machinery.PathFinder.find_spec(package, [str(Path.cwd())]) or importlib.util.find_spec(package)
        ):
            raise WouldNotStart("no-script", f"the module {package}")


def _require_shell(shell: str, arguments: list[str]) -> None:
    options = ""
    while arguments and arguments[0].startswith("-"):
        option = arguments.pop(0)
        options += {"--login": "l"}.get(option, "" if option.startswith("--") else option)
        if re.fullmatch("-[a-z]*[oO]|--rcfile|--init-file", option):
            del arguments[:1]
    if arguments and "c" in options:
        reads_profile = "l" in options or "i" in options or "BASH_ENV" in os.environ
        _require_line(shell, arguments[0], reads_profile=reads_profile)
    elif arguments and "s" not in options:
        _require_script(arguments[0] if Path(arguments[0]).exists() else find_program(arguments[0]) or arguments[0])


def _commands_of(line: str) -> list[list[str]]:
    """Split the start of a shell line into commands. It ends where what follows depends on more than their order."""
    lexer = shlex.shlex(os.path.expandvars(line.strip()), posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split = " \t", True
    try:
        words = list(lexer)
    except ValueError:
        return []
    # The line may expect a command to fail.
    if "||" in words:
        return []
    commands: list[list[str]] = [[]]
    for word in words:
        if word in ("&&", ";", "\n"):
            commands.append([])
        elif word and not word.strip(_OPERATORS):
            # The 2 of `2>&1` is no argument.
            if commands[-1] and commands[-1][-1].isdecimal():
                commands[-1].pop()
            return commands[:-1] if "(" in word else commands
        else:
            commands[-1].append(word)
    return commands


def _require_line(shell: str, line: str, *, reads_profile: bool) -> None:
    """Judge a line's first program. Once that has run, it may have made the others."""
    for words in _commands_of(line):
        if words[:1] in (["set"], ["echo"], ["umask"], ["ulimit"]):
            continue
        if len(words) == 2 and words[0] == "cd" and os.access(words[1], os.X_OK):
            os.chdir(words[1])
            continue
        while words and (words[0] == "exec" or (_ASSIGNMENT.match(words[0]) and not _UNKNOWN.search(words[0]))):
            del words[0]
        known = list(itertools.takewhile(lambda word: not _UNKNOWN.search(word), words))
        if not known or known[0].startswith("-") or _is_built_in(shell, known[0]):
            return
        # A profile may change the PATH and the working folder.
        if reads_profile:
            known = known[:1] if known[0].startswith("/") else []
        require_command(known, by_shell=True)
        return


def _is_built_in(shell: str, word: str) -> bool:
    asked = subprocess.run([find_program(shell), "-c", 'command -v "$0"', word], env={}, capture_output=True)
    return "/" not in word and asked.stdout.strip() == os.fsencode(word)
