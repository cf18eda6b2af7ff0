"""Running uv with the machine's indexes."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterable, Iterator, Mapping

from ..protocol import TOOLS, canonical_name, find_links

TORCH_CHANNELS = "https://download.pytorch.org/whl"


def channel_url(channel: str, settings: Mapping[str, str]) -> str:
    return f"{settings.get('OPBAKE_TORCH_MIRROR', TORCH_CHANNELS).rstrip('/')}/{channel}"


def channel_options(channel: str, settings: Mapping[str, str], *, locked: bool, toolkit_index: str = "") -> list[str]:
    """`toolkit_index` is the vendor's own, for the toolchain's wheels."""
    indexes = [channel_url(channel, settings)] if channel else []
    indexes += [settings.get("OPBAKE_TOOLKIT_MIRROR", toolkit_index)] if toolkit_index else []
    # A channel also holds old copies of common packages, which must not hide the locked versions.
    strategy = ["--index-strategy=unsafe-best-match"] if indexes and (locked or toolkit_index) else []
    return [*(f"--index={url}" for url in indexes), *strategy]


@contextlib.contextmanager
def listed(option: str, lines: Iterable[str]) -> Iterator[str]:
    """An option that names a file with these lines."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt", encoding="utf-8") as file:
        print(*lines, sep="\n", file=file, flush=True)
        yield f"{option}={file.name}"


def uv_command(command: str, *arguments: str) -> list[str]:
    links = [] if "--no-index" in arguments else [f"--find-links={link}" for link in find_links()]
    return [str(TOOLS / "bin/uv"), *command.split(), f"--python={sys.executable}", "--no-config", *links, *arguments]


def uv(command: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        # A cache in the layer's own file system lets uv link files into place instead of copying them.
        subprocess.run(uv_command(command, *arguments), check=True, env={"UV_CACHE_DIR": cache, **os.environ})


def name_in(line: str) -> str:
    return canonical_name(re.split(r"[^\w.-]", line)[0])


def resolved(wanted: list[str], *options: str) -> dict[str, str]:
    """An exact requirement for each package that installing `wanted` would bring."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted").write_text("\n".join(wanted), encoding="utf-8")
        command = "pip compile --quiet --no-header --no-annotate"
        uv(command, f"{scratch}/wanted", f"--output-file={scratch}/pins", *options)
        return {name_in(line): line for line in Path(scratch, "pins").read_text(encoding="utf-8").splitlines()}
