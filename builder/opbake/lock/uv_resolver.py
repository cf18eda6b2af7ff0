"""Asking uv, the resolver, about a target's platform. Nothing is installed on this machine."""

import contextlib
import re
import tempfile
import textwrap
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from opbake.guest.indexes.refusals import (
    lacks_torch,
    refuse_lack_of_pkg_resources,
    refuse_unknown_extras,
    unbuilt_package,
)
from opbake.guest.indexes.serving import IndexServer
from opbake.guest.protocol import StepError
from opbake.host.logs import logger
from opbake.host.process import capture
from opbake.host.settings import Settings
from opbake.lock.format import Pin
from opbake.model.errors import BadInput, OpbakeError, Unavailable
from opbake.model.platforms import Platform

# UBI 9's glibc. Where a base has an older one, the installer takes another of the locked files.
_MANYLINUX = "manylinux_2_34"
_UNREACHABLE = re.compile(r"Failed to (fetch|download(?! and build))|Request failed|could not be queried|Git operation")
_PYTHON_ERROR = re.compile(r"^\s+((?:[\w.]*(?:Error|Exception)|error): .*)", re.MULTILINE)
_LONGEST_CAUSE = 400
_COMPANION = re.compile(r"\btorch(vision|audio)\b")


@contextlib.contextmanager
def as_host_errors(settings: Settings) -> Iterator[None]:
    """Turn a refusal from the guest's code into the error that gives the right exit code."""
    try:
        yield
    except StepError as refusal:
        code, message, fix = refusal.fields.values()
        kind = Unavailable if code in ("index-unavailable", "download-failed") else BadInput
        raise kind(code, settings.redact(message), fix) from None


@dataclass(frozen=True)
class Uv:
    settings: Settings
    server: IndexServer
    python: str
    platform: Platform
    options: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    build_constraints: Sequence[str] = ()
    """For a source package that has to be built before its requirements can be read."""
    overrides: Sequence[str] = ()
    checked: Sequence[str] = ()
    """The requirements whose extras must exist."""

    def resolve(
        self, wanted: Iterable[str], *, without: Iterable[str], prefer: Mapping[str, Pin], within: Iterable[str] = ()
    ) -> list[str]:
        """Return a constraint for each package. Those in `prefer` stay as they are, unless that cannot work."""
        earlier = [f"{name}=={pin.version}" for name, pin in prefer.items()]
        lists = {"--excludes": without, "--constraints": within, "--output-file": earlier}
        return self._compile(wanted, lists, "--no-header", "--no-annotate").splitlines()

    def pins(self, wanted: Iterable[str], *, without: Iterable[str], within: Iterable[str]) -> dict[str, Pin]:
        """Return the closure of `wanted`, with the hashes of those files that suit the platform."""
        lock = self._compile(wanted, {"--excludes": without, "--constraints": within}, "--format=pylock.toml")
        packages = tomllib.loads(lock).get("packages", ())
        return {package["name"]: _pin(package) for package in packages if "directory" not in package}

    def _compile(self, wanted: Iterable[str], lists: Mapping[str, Iterable[str]], *flags: str) -> str:
        command = [find_uv_bin(), "pip", "compile", "-", "--no-config", "--color=never", "--no-python-downloads"]
        command += [f"--python-version={self.python}", f"--python-platform={self.platform.machine}-{_MANYLINUX}"]
        command += [*self.options, *flags]
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            always = {"--build-constraints": self.build_constraints, "--overrides": self.overrides}
            for option, lines in {**lists, **always}.items():
                path = Path(scratch, f"{option.lstrip('-')}.txt")
                path.write_text("\n".join(lines), encoding="utf-8")
                command.append(f"{option}={path}")
            env = {**self.variables, **self.server.environment()}
            finished = capture(command, stdin="\n".join(wanted).encode(), env=env, timeout=3600)
        with as_host_errors(self.settings):
            if not finished.ok:
                logger.info("%s", self.settings.redact(finished.stderr))
                self.server.raise_fault()
                refuse_lack_of_pkg_resources(unbuilt_package(finished.stderr), finished.stderr)
                raise self._refusal(finished.stop_reason or finished.stderr)
            refuse_unknown_extras(finished.stderr, self.checked)
        return finished.stdout.decode()

    def _refusal(self, printed: str) -> OpbakeError:
        said = self.settings.redact(" ".join(printed.partition("error: ")[2].split()) or printed)
        if _UNREACHABLE.search(said):
            fix = "Check the network and the index's settings. OPBAKE_TORCH_MIRROR names a mirror of torch's index."
            return Unavailable("index-unavailable", f"A package index cannot be read: {said}", fix)
        unbuilt = unbuilt_package(said)
        if unbuilt:
            return _build_failure(unbuilt, self.settings.redact(printed))
        if "URL dependenc" in said:
            fix = "Add that requirement, with its URL, under pip:."
        elif _COMPANION.search(said):
            fix = (
                "torchvision and torchaudio must be the releases made for this torch, from its channel. Leave their "
                "versions open, and choose a torch that has them, or put their wheels in PIP_FIND_LINKS."
            )
        else:
            fix = (
                "Choose versions of torch, Python and pip: entries that fit together. "
                "A package comes only from the first index that has it."
            )
        sources = dict.fromkeys(one.source for one in self.settings.constraints if one.requirement.name in said)
        return BadInput("unresolvable", said, " ".join([fix, *(f"{source} also applies." for source in sources)]))


def _build_failure(name: str, printed: str) -> BadInput:
    """Describe a source package whose requirements could not be read, by the last error that its build printed."""
    said = " ".join(printed.partition("error: ")[2].split())
    causes = _PYTHON_ERROR.findall(printed)
    cause = textwrap.shorten(causes[-1] if causes else said, _LONGEST_CAUSE, placeholder=" [...]")
    if lacks_torch(said) or "torch" in cause:
        fix = f"If its build needs torch, add {name} under extensions:, where it gets the image's own."
    else:
        fix = (
            "Choose a release that has a wheel. If it needs older build tools, name them in a file, and add "
            "`--build-constraint FILE` under pip:. `--verbose` shows the whole output."
        )
    return BadInput("unresolvable", f"Failed to build `{name}`, which has no wheel: {cause}", fix)


def _pin(package: Mapping[str, Any]) -> Pin:
    files = [*package.get("wheels", ()), *(package[kind] for kind in ("sdist", "archive") if kind in package)]
    hashes = sorted({file["hashes"]["sha256"] for file in files if "sha256" in file.get("hashes", ())})
    commit = package.get("vcs", {}).get("commit-id")
    if not (hashes or commit):
        message = f"The index gives no SHA-256 for {package['name']}, so it cannot be locked."
        raise Unavailable("no-hash", message, "Use an index that publishes hashes, or put its wheel in PIP_FIND_LINKS.")
    return Pin(version=package.get("version", "0"), sha256=hashes, commit=commit)
