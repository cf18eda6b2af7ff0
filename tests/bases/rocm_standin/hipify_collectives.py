"""The `dc` op also includes torch's headers for collectives, and RCCL's. NCCL's header stands in for that one."""

import shutil
from pathlib import Path

import torch
from torch.utils.hipify.hipify_python import hipify

include = Path(torch.__file__).with_name("include")
nccl = include / "torch/nccl_stand_in.h"
shutil.copy(include.parents[1] / "nvidia/nccl/include/nccl.h", nccl)
folders = ("torch/csrc/cuda", "torch/csrc/distributed", "ATen/native/cuda")
hipify(
    project_directory=str(include),
    output_directory=str(include),
    includes=[str(nccl), *(f"{include}/{folder}/*" for folder in folders)],
    show_progress=False,
)
Path("/opt/rocm/include/rccl").mkdir()
shutil.move(nccl, "/opt/rocm/include/rccl/rccl.h")
