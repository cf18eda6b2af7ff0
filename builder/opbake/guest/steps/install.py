"""Build step: install one layer of Python packages, and never let it replace torch.

A locked request has `pins`: a requirement with its hashes for every package of the layer.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterable, Iterator, Mapping

from ..protocol import FIND_LINKS, TOOLS, Request, StepError, find_links, run_step, stage

TORCH_CHANNELS = "https://download.pytorch.org/whl"


def installed(name: str) -> str | None:
    importlib.invalidate_caches()
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def channel_url(channel: str, settings: Mapping[str, str]) -> str:
    return f"{settings.get('OPBAKE_TORCH_MIRROR', TORCH_CHANNELS).rstrip('/')}/{channel}"


def channel_options(channel: str, settings: Mapping[str, str], *, locked: bool) -> list[str]:
    # A channel also holds old copies of common packages, which must not hide the locked versions.
    strategy = ["--index-strategy=unsafe-best-match"] if locked else []
    return [f"--index={channel_url(channel, settings)}", *strategy] if channel else []


@contextlib.contextmanager
def listed(option: str, lines: Iterable[str]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        print(*lines, sep="\n", file=file, flush=True)
        yield f"{option}={file.name}"


def uv_command(*arguments: str) -> list[str]:
    command = [str(TOOLS / "bin/uv"), "pip", "install", f"--python={sys.executable}", "--break-system-packages"]
    links = [] if "--no-index" in arguments else [f"--find-links={link}" for link in find_links()]
    return [*command, "--no-config", *links, *arguments]


def uv_install(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        # A cache in the layer's own file system lets uv link files into place instead of copying them.
        env = {"UV_CACHE_DIR": cache, **os.environ}
        subprocess.run(uv_command("--compile-bytecode", *arguments), check=True, env=env)


def install_pins(pins: list[str], *options: str) -> None:
    hashed = [pin for pin in pins if "--hash=" in pin]
    # Git has no file to hash; the full commit in the URL stands in for one.
    from_git = [pin for pin in pins if pin not in hashed]
    if hashed:
        with listed("--requirements", hashed) as requirements:
            uv_install("--no-deps", "--require-hashes", requirements, *options)
    if from_git:
        uv_install("--no-deps", "--", *from_git)


def install_torch(request: Request) -> None:
    wanted, present = request["torch"], installed("torch")
    if present:
        if re.split(r"[^\d.]", present)[0].rstrip(".") != wanted.split("+")[0]:
            raise StepError(
                "torch-mismatch",
                f"The base brings torch {present}, and the matrix asks for {wanted}.",
                "Set torch: to the base's version, or choose a base without torch.",
            )
        return
    if request["from_base"]:
        fix = "Use the vendor's PyTorch image as base, and set python: to the version that has its torch."
        raise StepError("torch-missing", "The base has no torch, and this accelerator needs the vendor's own.", fix)
    for pattern in request["bundled_libraries"]:
        for library in Path("/").glob(pattern):
            raise StepError(
                "libraries-twice",
                f"The base has {library}, and torch's wheel brings the same libraries again.",
                "Move this image to build_base and use a plain OS image as base, or use a base with its own torch.",
            )
    on_hand = any(FIND_LINKS.glob(f"torch-{wanted}-*.whl"))
    options = channel_options("" if on_hand else request["channel"], os.environ, locked="pins" in request)
    if "pins" in request:
        install_pins(list(request["pins"].values()), *options)
    else:
        uv_install(*options, f"torch=={wanted}")


@contextlib.contextmanager
def beside_torch() -> Iterator[str]:
    torch = installed("torch")
    # Not `===`: uv rejects that for an installed build with a local version.
    with listed("--constraints", [f"torch=={torch}"]) as constraint:
        yield constraint
    if installed("torch") != torch:
        message = f"A package replaced torch {torch} with {installed('torch')}."
        raise StepError("torch-replaced", message, "Remove the pip: entry that brings its own torch.")


def base_brings_torch() -> bool:
    return not (TOOLS.parent / "venv/pyvenv.cfg").exists()


def pins_to_install(request: Request, *options: str) -> list[str]:
    """A base that brings torch keeps its other packages too, wherever they will do."""
    pins: dict[str, str] = request["pins"]
    if not base_brings_torch():
        return list(pins.values())
    outdated: list[str] = []
    if request["packages"]:
        trial = uv_command("--no-cache", "--dry-run", *options, "--", *request["packages"])
        planned = subprocess.run(trial, stderr=subprocess.PIPE, text=True).stderr
        outdated = re.findall(r"^ - ([\w.-]+)", planned, re.MULTILINE)
    return [pin for name, pin in pins.items() if name in outdated or not installed(name)]


def install_packages(request: Request) -> None:
    from_channel = request.get("from_channel")
    channel = channel_options(request["channel"] if from_channel else "", os.environ, locked="pins" in request)
    # An extra that depends on DeepSpeed must get the compiled one, which comes in the last layer.
    with beside_torch() as constraint, listed("--excludes", ["deepspeed"]) as exclusion:
        if "pins" in request:
            install_pins(pins_to_install(request, constraint, exclusion, *channel), *channel)
            return
        if from_channel:
            uv_install(constraint, exclusion, *channel, "--", *from_channel)
        uv_install(constraint, exclusion, "--", *request["packages"])


def install_deepspeed(request: Request) -> None:
    """Naming the extras again makes uv refuse one that needs another DeepSpeed."""
    (wheel,) = Path("/opt/opbake/wheel").glob("*.whl")
    # What a vendor's torch requires is the vendor's business.
    with beside_torch() as constraint, listed("--excludes", ["torch"] if base_brings_torch() else []) as exclusion:
        if "pins" in request:
            install_pins(pins_to_install(request))
        # With no index, nothing can come in that the lock does not name.
        sealed = ["--no-index", "--offline", exclusion] if "pins" in request else []
        uv_install(constraint, *sealed, "--reinstall-package=deepspeed", "--", str(wheel), *request["extras"])


def install(request: Request) -> None:
    stage(f"installing {request['layer']}")
    {"torch": install_torch, "DeepSpeed": install_deepspeed}.get(request["layer"], install_packages)(request)


if __name__ == "__main__":
    run_step(install)
