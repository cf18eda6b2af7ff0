"""Who is behind a message that does not say so itself. Any signature's text may use these names."""

import re

from opbake.explain.python.exceptions import frames_before
from opbake.explain.python.frames import distribution_of, package_in
from opbake.explain.window import MARGIN

_OPERATOR_LIBRARY = re.compile(r"operator (\w+)::|_OpNamespace' '(\w+)'|/(\w+)\.(?:cpython[\w-]+|abi3)\.so")
_NVCC_DIAGNOSTIC = re.compile(rb"\.(?:cuh?|h|hpp|inl)\(\d+\)\Z")
_COMMAND = re.compile(rb"(?:^|[\s/])(nvcc|hipcc|clang\+\+|[cg]\+\+|gcc)\s+-")


def surroundings(text: bytes, start: int, end: int) -> dict[str, str]:
    return {"package": _package(text, start, end), "compiler": _compiler(text, start)}


def _package(text: bytes, start: int, end: int) -> str:
    """Name the package whose compiled code is being loaded. torch often does the loading for another."""
    before = text[max(0, start - 400) : start].decode(errors="replace")
    line = before.rpartition("\n")[2] + text[start:end].decode(errors="replace")
    library = _OPERATOR_LIBRARY.search(line)
    in_frames = [frame.package for frame in reversed(frames_before(text, start)) if frame.package]
    candidates = (
        package_in(line),
        library and (library[1] or library[2] or library[3]),
        *(package for package in in_frames if package != "torch"),
        *in_frames,
    )
    name = next(filter(None, candidates), "")
    return f"`{distribution_of(name)}`" if name else "the package"


def _compiler(text: bytes, start: int) -> str:
    before = text[max(0, start - MARGIN) : start]
    if _NVCC_DIAGNOSTIC.search(before[-40:]) or text.startswith(b"nvcc", start):
        return "nvcc"
    commands = _COMMAND.findall(before)
    if commands[-1:] == [b"hipcc"] or b"when compiling for gfx" in text[start : start + MARGIN]:
        return "ROCm's hipcc"
    # nvcc words its own errors as above, so one in this form is from the host compiler that it ran.
    return "The host's C++ compiler" if commands else "The compiler"
