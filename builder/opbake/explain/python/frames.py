"""The frames of a traceback, and the packages that they belong to."""

import re
from dataclasses import dataclass

# As Python prints a frame, and as Rich and IPython do.
_FRAME = re.compile(
    r'File \\?"(?P<path>[^"\n]{1,300}?)\\?", line (?P<line>\d+)'
    r"|(?:│ |File )(?P<short_path>[~/][^\s:]{1,300}\.py):(?P<short_line>\d+),? in "
)
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]+(?:[^/\\]+\.egg/)?([A-Za-z_]\w*)")
_CHECKED_OUT = re.compile(
    r"/(deepspeed)[\w.-]*/(?:runtime|ops|op_builder|launcher|comm|utils|__init__)"
    r"|/src/(transformers|accelerate|peft|diffusers)/",
    re.IGNORECASE,
)
_PYTHONS_OWN = re.compile(r"^<|/lib(?:64)?/python3[.\d]*/|/bin/[\w-]+$")
# A bare `raise` only passes on what another has raised.
_RAISES = re.compile(r"\bassert\b|\braise(?! \w+\s*\n|\s*\n)\b")
# Where the name to install is not the name to import.
_DISTRIBUTIONS = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "sklearn": "scikit-learn",
    "cpuinfo": "py-cpuinfo",
    "flash_attn": "flash-attn",
    "flash_attn_2_cuda": "flash-attn",
    "distutils": "setuptools",
    "pkg_resources": "setuptools",
    "google": "protobuf",
}


@dataclass(frozen=True)
class Frame:
    path: str
    line: int
    #: The text between this frame's heading and the next one. It holds the source line, if Python printed that.
    source: str

    @property
    def package(self) -> str:
        """Empty for the user's own code and for the standard library."""
        return package_in(self.path)

    @property
    def is_users(self) -> bool:
        return not self.package and not _PYTHONS_OWN.search(self.path)

    @property
    def raises(self) -> bool:
        return bool(_RAISES.search(self.source))


def package_in(text: str) -> str:
    if installed := _INSTALLED.findall(text):
        return str(installed[-1])
    # DeepSpeed copies this script into every checkpoint.
    if text.endswith("zero_to_fp32.py"):
        return "deepspeed"
    found = _CHECKED_OUT.search(text)
    return (found[1] or found[2]).lower() if found else ""


def distribution_of(module: str) -> str:
    return _DISTRIBUTIONS.get(module, module)


def frames_in(text: str) -> tuple[Frame, ...]:
    headings = list(_FRAME.finditer(text))
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    frames = []
    for heading, end in zip(headings, ends, strict=False):
        line = heading["line"] or heading["short_line"]
        frames.append(Frame(heading["path"] or heading["short_path"], int(line[:9]), text[heading.end() : end]))
    return tuple(frames)
