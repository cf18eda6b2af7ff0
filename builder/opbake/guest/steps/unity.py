"""Compiling an op's host files as one. Each would spend most of its time on the same torch headers."""

from __future__ import annotations

import shutil
from pathlib import Path


class MergedTree:
    """A copy of csrc whose headers can be included twice, which several of DeepSpeed's cannot.

    Its files hold no absolute path, so the compiler cache recognises them in any workspace.
    """

    def __init__(self, csrc: Path, copy: Path) -> None:
        self._csrc = csrc
        self._copy = copy
        shutil.copytree(csrc, copy)
        for header in copy.rglob("*.h"):
            # Without its path, GCC would take two headers with the same text for one.
            guard = f"#pragma once  // {header.relative_to(copy)}\n#line 1\n"
            header.write_bytes(guard.encode() + header.read_bytes())

    def relocate(self, argument: str) -> str:
        return argument.replace(str(self._csrc), str(self._copy))

    def merge(self, name: str, sources: list[Path]) -> Path:
        merged = self._copy / f"{name}.cpp"
        merged.write_text("".join(f'#include "{source.relative_to(self._csrc)}"\n' for source in sources))
        return merged
