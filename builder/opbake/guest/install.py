"""Build step: install one layer of Python packages, and never let it replace torch."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .steps import FIND_LINKS, TOOLS, Refusal, Request, find_links, run_step, stage

TORCH_CHANNELS = "https://download.pytorch.org/whl"


def installed_torch() -> str | None:
    importlib.invalidate_caches()
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return None


def uv_install(requirements: list[str], *options: str) -> None:
    links = [f"--find-links={link}" for link in find_links()]
    command = [str(TOOLS / "bin/uv"), "pip", "install", f"--python={sys.executable}", "--break-system-packages"]
    command += ["--no-config", *links, *options]
    with tempfile.TemporaryDirectory() as cache:
        # A cache in the layer's own file system lets uv link files into place instead of copying them.
        subprocess.run([*command, "--", *requirements], check=True, env={"UV_CACHE_DIR": cache, **os.environ})


def channel_options(request: Request, *, needed: bool) -> list[str]:
    if not (request.get("channel") and needed):
        return []
    return [f"--index={os.environ.get('OPBAKE_TORCH_MIRROR', TORCH_CHANNELS).rstrip('/')}/{request['channel']}"]


def install_torch(request: Request) -> None:
    wanted, present = request["torch"], installed_torch()
    if present:
        if re.split(r"[^\d.]", present)[0].rstrip(".") != wanted.split("+")[0]:
            raise Refusal(
                "torch-mismatch",
                f"The base brings torch {present}, and the matrix asks for {wanted}.",
                "Set torch: to the base's version, or choose a base without torch.",
            )
        return
    if request["from_base"]:
        fix = "Use the vendor's PyTorch image as base, and set python: to the version that has its torch."
        raise Refusal("torch-missing", "The base has no torch, and this accelerator needs the vendor's own.", fix)
    for pattern in request["bundled_libraries"]:
        for library in Path("/").glob(pattern):
            raise Refusal(
                "libraries-twice",
                f"The base has {library}, and torch's wheel brings the same libraries again.",
                "Move this image to build_base and use a plain OS image as base, or use a base with its own torch.",
            )
    on_hand = any(FIND_LINKS.glob(f"torch-{wanted}-*.whl"))
    uv_install([f"torch=={wanted}"], "--compile-bytecode", *channel_options(request, needed=not on_hand))


def install_beside_torch(requirements: list[str], *options: str) -> None:
    torch = installed_torch()
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        # Not `===`: uv rejects that for an installed build with a local version.
        print(f"torch=={torch}", file=constraints, flush=True)
        uv_install(requirements, f"--constraints={constraints.name}", *options)
    if installed_torch() != torch:
        message = f"A package replaced torch {torch} with {installed_torch()}."
        raise Refusal("torch-replaced", message, "Remove the pip: entry that brings its own torch.")


def install_packages(request: Request) -> None:
    """An extra that depends on DeepSpeed must get the compiled one, which comes in the last layer."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as excludes:
        print("deepspeed", file=excludes, flush=True)
        options = ["--compile-bytecode", f"--excludes={excludes.name}"]
        if request.get("from_channel"):
            install_beside_torch(request["from_channel"], *options, *channel_options(request, needed=True))
        install_beside_torch(request["packages"], *options)


def install_deepspeed(request: Request) -> None:
    """Naming the extras again makes uv refuse one that needs another DeepSpeed."""
    (wheel,) = Path("/opt/opbake/wheel").glob("*.whl")
    install_beside_torch([str(wheel), *request["extras"]], "--compile-bytecode", "--reinstall-package=deepspeed")


def install(request: Request) -> None:
    stage(f"installing {request['layer']}")
    {"torch": install_torch, "DeepSpeed": install_deepspeed}.get(request["layer"], install_packages)(request)


if __name__ == "__main__":
    run_step(install)
