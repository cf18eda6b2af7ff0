"""A small extension. Like many real ones, it leaves out its kernel unless it sees a card or FORCE_CUDA."""

import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

flags = {"cxx": ["-O3", *os.environ.get("AXPY_FLAGS", "-march=native").split()]}
if torch.cuda.is_available() or os.environ.get("FORCE_CUDA") == "1":
    module = CUDAExtension(
        "axpy", ["axpy.cpp", "kernel.cu"], define_macros=[("WITH_CUDA", None)], extra_compile_args=flags
    )
else:
    module = CppExtension("axpy", ["axpy.cpp"], extra_compile_args=flags)

setup(name="axpy", version="1.0", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
