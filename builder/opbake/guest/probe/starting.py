"""What a container of the image meets as it starts. Neither the entrypoint nor any code of the team's is run."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Callable

from . import collisions
from .distributions import installed_distributions
from .isolation import Facts, isolated
from .launchers import find_launchers
from .probe_requests import StartRequest
from .programs import WouldNotStart, require_command, require_program


def _fault_of(require: Callable[[], None]) -> dict[str, str] | None:
    try:
        require()
    except WouldNotStart as fault:
        return dict(zip(("kind", "subject", "detail"), fault.args))
    return None


def _require_accounts(user: str) -> None:
    """Look names up as the engines do, in the two files alone. A number needs no entry."""
    for name, kind, file in zip(user.split(":"), ("no-user", "no-group"), (Path("/etc/passwd"), Path("/etc/group"))):
        if not name or name.isdecimal() or (file.exists() and not os.access(file, os.R_OK)):
            continue
        entries = file.read_text(errors="replace") if file.exists() else ""
        if not re.search(rf"^\s*{re.escape(name)}:", entries, re.MULTILINE):
            raise WouldNotStart(kind, name)


def _enter(workdir: str) -> None:
    try:
        os.chdir(workdir or "/")
    except FileNotFoundError:
        # An engine makes a folder that is missing, but not behind a link that leads nowhere.
        if Path(workdir).is_symlink():
            raise WouldNotStart("workdir-not-a-folder", workdir) from None
    except PermissionError:
        raise WouldNotStart("workdir-closed", workdir) from None
    except OSError:
        raise WouldNotStart("workdir-not-a-folder", workdir) from None


def _find_collisions(asked: tuple[str, ...]) -> dict[str, Any]:
    installed = installed_distributions()
    return {
        "hidden": list(collisions.hidden(installed, asked)),
        "overwritten": list(collisions.overwritten(installed, asked)),
    }


def _launcher_faults() -> dict[str, Any]:
    return {name: _fault_of(partial(require_program, path)) for name, path in find_launchers().items()}


def main(request: StartRequest) -> None:
    facts, ask = Facts(), partial(isolated, seconds=request.seconds)
    facts.tell("uid", os.getuid())
    fault = _fault_of(partial(_require_accounts, request.user)) or _fault_of(partial(_enter, request.workdir))
    facts.tell("setup", fault)
    if not fault:
        for name, words in (("entrypoint", request.entrypoint), ("command", request.entrypoint + request.command)):
            facts.tell(name, ask(partial(_fault_of, partial(require_command, words))))
        facts.tell("launchers", ask(_launcher_faults))
        facts.tell("collisions", ask(partial(_find_collisions, request.packages)))
    facts.tell("ending", {"status": "ok"})
