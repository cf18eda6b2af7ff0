"""Compiling an op's host files as one. Each would spend most of its time on the same torch headers."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)


class MergedTree:
    """A copy of csrc whose headers can be included twice, which several of DeepSpeed's cannot."""

    def __init__(self, csrc: Path, copy: Path) -> None:
        self._csrc = csrc
        self._copy = copy
        shutil.copytree(csrc, copy)
        self._headers: dict[str, list[Path]] = {}
        for header in copy.rglob("*.h"):
            # Without its path, GCC would take two headers with the same text for one.
            header.write_bytes(f"#pragma once  // {header}\n#line 1\n".encode() + header.read_bytes())
            self._headers.setdefault(header.name, []).append(header)

    def includes_torch(self, source: Path) -> bool:
        seen, pending = set(), [source]
        while pending:
            for name in _INCLUDE.findall(pending.pop().read_text(errors="replace")):
                if name.startswith(("torch/", "ATen/")):
                    return True
                if name not in seen:
                    seen.add(name)
                    pending += self._headers.get(Path(name).name, [])
        return False

    def relocate(self, argument: str) -> str:
        return argument.replace(str(self._csrc), str(self._copy))

    def merge(self, name: str, sources: list[Path]) -> Path:
        merged = self._copy / f"{name}.cpp"
        merged.write_text("".join(f'#include "{self.relocate(str(source))}"\n' for source in sources))
        return merged
