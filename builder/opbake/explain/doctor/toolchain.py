"""Whether DeepSpeed could compile its ops on this machine, for the torch that is installed."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opbake.guest.headers import PYTHON_HEADERS, SYSTEM_LIBRARIES, Header, describe, host_compiler, missing_on_host
from opbake.guest.toolkits import TOOLKITS, Toolkit
from opbake.guest.versions import toolkit_releases, torch_build
from opbake.host.process import capture
from opbake.model.checks import Check, Finding, passed, skipped, warned
from opbake.model.errors import BadInput

_DESCRIBE_PYTHON = """
import sys
del sys.path[0]
import importlib.util, json, os, platform, site, sysconfig
torch = importlib.util.find_spec("torch")
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
with open(sys.argv[1], "w") as answer:
    json.dump({
        "torch": torch and torch.origin,
        "include": sysconfig.get_path("include"),
        "version": "{}.{}".format(*sys.version_info),
        "machine": platform.machine(),
        "prefix": sys.prefix,
        "packages": sysconfig.get_path("platlib"),
        "path": sys.path,
        "sites": [entry for entry in sys.path if entry in [site.getusersitepackages(), *site.getsitepackages()]],
        "is_managed": sys.prefix == sys.base_prefix and os.path.exists(marker),
    }, answer)
"""
_FIRST_CUDA_WITH_NVCC_WHEELS = 13
_FETCH_NVCC = "Run `opbake wheel`, which fetches NVIDIA's compiler and needs no toolkit."
_LINKS = "$HOME/.cache/toolkit-links"


@dataclass(frozen=True)
class Toolchain:
    python: str
    facts: dict[str, Any]
    torch: dict[str, Any] | None
    toolkits: list[Toolkit]

    @classmethod
    def of(cls, python: str) -> "Toolchain":
        # The answer goes to a file, because an environment may print anything when it starts or exits.
        with tempfile.NamedTemporaryFile() as answer:
            finished = capture([python, "-B", "-c", _DESCRIBE_PYTHON, answer.name])
            text = answer.read()
        if not (finished.ok and text):
            raise BadInput("bad-option", f"{python} is not a Python 3 that runs.", "Name one with --python.")
        found = json.loads(text)
        torch = torch_build(Path(found["torch"]).parent) if found["torch"] else None
        toolkits = [toolkit for kind in TOOLKITS.values() for toolkit in kind.find_all(found["path"])]
        return cls(python, found, torch, toolkits)

    @property
    def wanted(self) -> dict[str, str]:
        return dict(self.torch["toolkits"]) if self.torch else {}

    @cached_property
    def chosen(self) -> Toolkit | None:
        """torch's own version if it is here, else one of the same major version; a complete one first."""
        suitable = filter(self._suits, self.toolkits)
        exact = self.wanted.values()
        return min(suitable, key=lambda kit: (kit.version not in exact, len(kit.missing_headers())), default=None)

    @property
    def needs_compiler_wheels(self) -> bool:
        """There is no complete CUDA toolkit, and NVIDIA has wheels that `opbake wheel` can use instead."""
        if int(self.wanted.get("cuda", "0").split(".")[0]) < _FIRST_CUDA_WITH_NVCC_WHEELS:
            return False
        return not self.chosen or bool(self.chosen.missing_headers())

    @property
    def wheel_command(self) -> str:
        """Empty where `opbake wheel` could not compile for this torch."""
        can_compile = self.torch and (self.chosen or self.needs_compiler_wheels or not self.wanted)
        return f"opbake wheel --python {shlex.quote(self.python)} --install" if can_compile else ""

    def _suits(self, toolkit: Toolkit) -> bool:
        major = toolkit.version.split(".")[0]
        return any(isinstance(toolkit, TOOLKITS[k]) and v.split(".")[0] == major for k, v in self.wanted.items())

    def checks(self) -> Iterator[Check]:
        yield Check.of("torch", None, self._torch())
        yield from (Check.of("toolkit", None, finding) for finding in self._toolkits())
        yield from (Check.of("headers", None, finding) for finding in self._headers())

    def _torch(self) -> Finding:
        if not self.torch:
            return skipped(f"{self.python} has no torch. Name another with --python.")
        releases = toolkit_releases(self.torch)
        built_for = " and ".join(f"{TOOLKITS[kind].title} {version}" for kind, version in releases.items())
        return passed(f"{self.python} has torch {self.torch['version']}, built for {built_for or 'no GPU'}.")

    def _toolkits(self) -> Iterator[Finding]:
        chosen = self.chosen
        for toolkit in self.toolkits:
            where = f"{toolkit.title} {toolkit.version} in {toolkit.home}"
            if not self._suits(toolkit):
                yield skipped(f"{where} does not match the installed torch.")
            elif toolkit is not chosen:
                missing = toolkit.missing_headers()
                yield skipped(f"{where} lacks {describe(missing)}." if missing else f"{where} would work too.")
            elif toolkit.version in self.wanted.values():
                yield passed(f"{where} matches torch.")
            else:
                yield warned(
                    f"{where} matches torch's major version only.",
                    "Older DeepSpeed may refuse it; `opbake wheel` accepts it.",
                )
        if chosen or not self.torch:
            return
        for kind, version in toolkit_releases(self.torch).items():
            title = f"{TOOLKITS[kind].title} {version}"
            fix = _FETCH_NVCC if self.needs_compiler_wheels else f"Install {title}, or build an image."
            yield warned(f"No toolkit here matches torch's {title}.", fix)

    def _headers(self) -> Iterator[Finding]:
        if not shutil.which(host_compiler()[0]):
            yield warned("There is no C++ compiler.", "Install g++.")
            return
        if not Path(self.facts["include"], PYTHON_HEADERS.header).is_file():
            yield warned(f"{self.python} has no Python.h.", "Install its development package, such as python3-dev.")
        chosen = self.chosen
        if chosen and chosen.is_packed:
            yield warned(f"{chosen.title}'s headers are still packed.", f"Run `{self.python} -m rocm_sdk init`.")
        elif chosen:
            yield _report(chosen.missing_headers(), f"{chosen.title}'s headers")
        yield _report(missing_on_host(SYSTEM_LIBRARIES.values()), "libaio, for NVMe offload")

    def export_lines(self) -> list[str]:
        chosen = self.chosen
        if not chosen:
            return []
        lines = [f"export {name}={shlex.quote(value)}" for name, value in chosen.exports().items()]
        lines.append(f'export PATH={shlex.quote(str(chosen.home / "bin"))}:"$PATH"')
        if links := chosen.unlinkable_libraries():
            lines.append(f'mkdir -p "{_LINKS}"')
            lines += [f'ln -sf {shlex.quote(str(path))} "{_LINKS}/{name}"' for name, path in links.items()]
            lines.append(f'export LIBRARY_PATH="{_LINKS}${{LIBRARY_PATH:+:$LIBRARY_PATH}}"')
        return lines


def _report(missing: list[Header], subject: str) -> Finding:
    if not missing:
        return passed(f"{subject}: nothing is missing.")
    return warned(f"{subject}: missing {describe(missing)}.", f"Install {' '.join(n.package for n in missing)}.")
