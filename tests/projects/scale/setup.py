"""An extension as torch's tutorial lays one out: a C++ file and a CUDA file, each with torch/extension.h."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

module = CUDAExtension("scale", ["scale.cpp", "kernel.cu"])
setup(name="scale", version="1.0", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
