"""Making a layer's bytes depend only on the packages in it, so that a registry and its users need it only once."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

from ..protocol import FIXED_TIME, TOOLS
from .jobs import usable_cores

# Bytecode differs with what its process has compiled before, so the batches must not depend on the machine.
_FILES_PER_PROCESS = 250
_MOST_PROCESSES = 16
_COMPILE = "-B -S -W ignore -m compileall -qq -f --invalidation-mode=checked-hash -i -"
# Every step touches these, as it has temporary files and mounts there.
_ALWAYS_TOUCHED = (Path("/tmp"), Path("/etc"), Path("/run"), *TOOLS.parents)


def _changed_since(start: int, root: Path) -> list[Path]:
    paths = (Path(folder, name) for folder, folders, files in os.walk(root) for name in (*folders, *files))
    return sorted(path for path in paths if path.lstat().st_ctime_ns >= start)


def _compile(sources: list[Path]) -> None:
    """Compile to bytecode. As with pip, a file that does not compile is left as it is."""

    def compile_batch(first: int) -> None:
        names = b"\n".join(map(os.fsencode, sources[first : first + _FILES_PER_PROCESS]))
        env = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        subprocess.run([sys.executable, *_COMPILE.split()], input=names, env=env)

    with ThreadPoolExecutor(min(usable_cores(), _MOST_PROCESSES)) as pool:
        list(pool.map(compile_batch, range(0, len(sources), _FILES_PER_PROCESS)))


def _forget_install_time(note: Path) -> None:
    """Remove uv's note of when a wheel's file was made."""
    note.unlink()
    record = note.with_name("RECORD")
    kept = (line for line in record.read_bytes().splitlines(keepends=True) if b"/uv_cache.json," not in line)
    record.write_bytes(b"".join(kept))


@contextlib.contextmanager
def reproducibly(root: Path | None = None) -> Iterator[None]:
    """Give what the block installs under `root` a fixed time, and bytecode that is checked by hash."""
    root = root or Path(sysconfig.get_path("data"))
    with tempfile.TemporaryFile() as mark:
        start = os.fstat(mark.fileno()).st_ctime_ns
    yield
    installed = _changed_since(start, root)
    for note in (path for path in installed if path.match("*.dist-info/uv_cache.json")):
        _forget_install_time(note)
    _compile([path for path in installed if path.suffix == ".py" and path.parent != root / "bin"])
    changed = _changed_since(start, root)
    folders = {parent for path in changed for parent in path.parents if root in parent.parents}
    for path in {*changed, *folders, root}:
        os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)


def settle_surroundings() -> None:
    """Give the fixed time to what the step changed outside Python. A step does this last."""
    prefix = Path(sysconfig.get_path("data"))
    for path in (*TOOLS.parent.glob("*.txt"), *_ALWAYS_TOUCHED, *prefix.parents):
        os.utime(path, (FIXED_TIME, FIXED_TIME))
