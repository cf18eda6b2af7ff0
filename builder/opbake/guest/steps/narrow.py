"""Narrow replacements for torch's umbrella headers.

`torch/extension.h` and `ATen/ATen.h` declare every operator, TorchScript and the whole C++ frontend, and parsing them
takes most of a compile. DeepSpeed's files use `Tensor`, pybind11 and a few operators. The headers written here come
first on the include path, and include only those parts of torch.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

from .includes import included_names

_ATEN = """\
#include <ATen/core/Tensor.h>
#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <stdlib.h>  // for the floating-point overloads of ::abs
"""
# torch's own also has an overload for lists of tensors, which brings in IValue and doubles the time of a CUDA file.
_DEVICE_GUARD = """\
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
namespace at {
inline auto device_of(const Tensor& tensor) {
    return tensor.defined() ? std::optional<Device>(tensor.device()) : std::nullopt;
}
}
"""
_EXTENSION = """\
#include <ATen/ATen.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/version.h>
#include <iostream>
"""
# What else the umbrella headers provide, by the text that shows a file to need it.
_ON_DEMAND = {
    "TORCH_LIBRARY": "#include <torch/library.h>",
    "Dispatcher::": "#include <ATen/core/dispatch/Dispatcher.h>",
    "at::cat(": "#include <ATen/core/IListRef.h>",
    "at::matmul(": "#include <ATen/TensorOperators.h>",
    "at::numel(": "namespace at { inline int64_t numel(const Tensor& tensor) { return tensor.numel(); } }",
    "std::chrono::": "#include <chrono>",
}
_FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
_TYPES = "torch/csrc/api/include/torch/types.h"
_INCLUDE_LINE = re.compile(r"^#\s*(include|pragma once).*$", re.MULTILINE)


class NarrowHeaders:
    def __init__(self, torch_include: Path) -> None:
        self._torch = torch_include

    def suit(self, text: str) -> bool:
        """Tell whether code uses an umbrella header, and none of torch's internals, which need the real ones."""
        names = set(included_names(text))
        internals = {name for name in names if name.startswith("torch/")} - {"torch/extension.h", "torch/version.h"}
        is_known_layout = all((self._torch / name).is_file() for name in (_FACTORIES, _TYPES))
        return is_known_layout and not internals and bool(names & {"torch/extension.h", "ATen/ATen.h"})

    def write(self, text: str, folder: Path) -> list[str]:
        """Write the headers for this source code, and return the compiler flags that select them."""
        operators = {f"ATen/ops/{name}.h" for name in re.findall(r"\b(?:at|torch)::(\w+)", text)}
        extras = "".join(f"{line}\n" for sign, line in _ON_DEMAND.items() if sign in text)
        headers = {
            "ATen/ATen.h": _ATEN + self._includes(sorted(operators)) + extras,
            "ATen/DeviceGuard.h": _DEVICE_GUARD,
            "torch/extension.h": _EXTENSION + self._factories(text) + self._aliases(),
        }
        for name, content in headers.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("#pragma once\n" + content)
        return [f"-I{folder}", "-DAT_PER_OPERATOR_HEADERS"]

    def _includes(self, names: Sequence[str]) -> str:
        return "".join(f"#include <{name}>\n" for name in names if (self._torch / name).is_file())

    def _factories(self, text: str) -> str:
        """Include `torch::empty` and its kin if they are used, or `at::empty` would silently take their place."""
        defined = re.findall(r"^inline at::Tensor (\w+)\(", (self._torch / _FACTORIES).read_text(), re.MULTILINE)
        is_used = set(defined) & set(re.findall(r"\btorch::(\w+)", text)) or "using namespace torch" in text
        return self._includes([_FACTORIES]) if is_used else ""

    def _aliases(self) -> str:
        """Return this torch's definitions of `torch::Tensor`, `torch::kFloat32` and the like."""
        return _INCLUDE_LINE.sub("", (self._torch / _TYPES).read_text())
