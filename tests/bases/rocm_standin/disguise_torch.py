"""Make a CUDA torch a stand-in for a ROCm one, as far as building an extension can tell.

The arguments are the version of HIP and, optionally, of the ROCm release.
"""

import sys
from pathlib import Path

import torch
from torch.utils.hipify.hipify_python import hipify

root = Path(torch.__file__).parent
include = root / "include"
folders = ("c10/cuda", "ATen/cuda", "torch/headeronly")
hipify(
    project_directory=str(include),
    output_directory=str(include),
    includes=[f"{include}/{folder}/*" for folder in folders],
    show_progress=False,
)
for library in ("c10", "torch"):
    (root / f"lib/lib{library}_hip.so").symlink_to(f"lib{library}_cuda.so")
version = root / "version.py"
numbers = "".join(f"{name} = {number!r}\n" for name, number in zip(("hip", "rocm"), sys.argv[1:], strict=False))
version.write_text(f"{version.read_text()}cuda = None\n{numbers}")
