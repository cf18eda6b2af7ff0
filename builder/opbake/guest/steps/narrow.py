"""Narrow replacements for torch's umbrella headers.

`torch/extension.h`, `ATen/ATen.h` and their kin declare every operator, TorchScript and the whole C++ frontend, and
parsing them takes most of a compile. Most files use `Tensor`, pybind11 and a few operators. The headers written here
come first on the include path, and include only those parts of torch.

Whatever they leave out must be a compile error, and never another meaning, because only an error brings back the real
headers.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable

from .includes import included_names

_FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
_TYPES = "torch/csrc/api/include/torch/types.h"
_WITH_PYTHON = ("torch/extension.h", "torch/python.h", "torch/torch.h")
_WITHOUT_PYTHON = ("torch/all.h", "torch/script.h", "torch/types.h")
_UMBRELLAS = {"ATen/ATen.h", *_WITH_PYTHON, *_WITHOUT_PYTHON}
_SMALL = {"torch/library.h", "torch/version.h"}

_ATEN = """\
#include <ATen/core/Tensor.h>
#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <stdlib.h>  // for the floating-point overloads of ::abs
#include <iostream>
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
# Every operator's header includes ATen/Context.h, with the hooks of every kind of device, and needs none of it.
_USES_CONTEXT = re.compile(r"ATen/Context\.h|globalContext|Generator|autograd|at::(has[A-Z]|manual_seed|detail::)")
_CONTEXT = """\
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/irange.h>
"""
_USES_PYBIND = re.compile(r"\bpy::|pybind11|PYBIND11")
# What else the umbrella headers provide, by the pattern that shows a file to need it.
_ATEN_ON_DEMAND = {
    r"Dispatcher::": "#include <ATen/core/dispatch/Dispatcher.h>",
    r"::(cat|stack)\(": "#include <ATen/core/IListRef.h>",
    r"::indexing\b": "#include <ATen/TensorIndexing.h>",
    r"::Generator\b": "#include <ATen/core/Generator.h>",
    r"::globalContext\b": "#include <ATen/Context.h>",
    r"at::numel\(": "namespace at { inline int64_t numel(const Tensor& tensor) { return tensor.numel(); } }",
    r"std::chrono::": "#include <chrono>",
    r"TORCH_LIBRARY": "#include <torch/library.h>",
}
_TORCH_ON_DEMAND = {
    r"at::(parallel_|get_num_threads)": "#include <ATen/Parallel.h>",
    r"::autograd\b": "#include <torch/csrc/autograd/custom_function.h>",
    r"::RegisterOperators\b": """#include <ATen/core/op_registration/op_registration.h>
namespace torch { using c10::RegisterOperators; }""",
}
_INCLUDE_LINE = re.compile(r"^#\s*(include|pragma once).*$", re.MULTILINE)


def _on_demand(lines: dict[str, str], text: str) -> str:
    return "".join(f"{line}\n" for pattern, line in lines.items() if re.search(pattern, text))


class NarrowHeaders:
    def __init__(self, torch_include: Path) -> None:
        self._torch = torch_include

    def suit(self, text: str) -> bool:
        """Tell whether code uses an umbrella header, and none of torch's internals, which need the real ones."""
        names = set(included_names(text))
        internals = {name for name in names if name.startswith("torch/")} - _UMBRELLAS - _SMALL
        is_known_layout = all((self._torch / name).is_file() for name in (_FACTORIES, _TYPES))
        return is_known_layout and not internals and bool(names & _UMBRELLAS)

    def write(self, text: str, folder: Path) -> list[str]:
        """Write the headers for this source code, and return the compiler flags that select them."""
        operators = {f"ATen/ops/{name}.h" for name in re.findall(r"\b(?:at|torch)::(\w+)", text)}
        core = f"#include <{_TYPES}>\n#include <torch/version.h>\n" + _on_demand(_TORCH_ON_DEMAND, text)
        # Python.h stays in any case, as the math.h that it includes adds overloads.
        python = "torch/csrc/utils/pybind.h" if _USES_PYBIND.search(text) else "Python.h"
        headers = {
            "ATen/ATen.h": _ATEN + self._includes(sorted(operators)) + _on_demand(_ATEN_ON_DEMAND, text),
            "ATen/DeviceGuard.h": _DEVICE_GUARD,
            _TYPES: "#include <ATen/ATen.h>\n" + self._factories(text) + self._aliases(),
            **dict.fromkeys(_WITHOUT_PYTHON, core),
            **dict.fromkeys(_WITH_PYTHON, f"{core}#include <{python}>\n"),
        }
        if not _USES_CONTEXT.search(text + headers[_TYPES]):
            headers["ATen/Context.h"] = _CONTEXT
        for name, content in headers.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Without its name, GCC would take two headers with the same text for one.
            (folder / name).write_text(f"#pragma once  // {name}\n{content}")
        return [f"-I{folder}", "-DAT_PER_OPERATOR_HEADERS"]

    def _includes(self, names: Iterable[str]) -> str:
        return "".join(f"#include <{name}>\n" for name in names if (self._torch / name).is_file())

    def _factories(self, text: str) -> str:
        """Include `torch::empty` and its kin, or else forbid them: `at::empty` would silently take their place."""
        defined = set(re.findall(r"^inline at::Tensor (\w+)\(", (self._torch / _FACTORIES).read_text(), re.MULTILINE))
        if defined & set(re.findall(r"\btorch::(\w+)", text)) or "namespace torch" in text:
            return self._includes([_FACTORIES])
        return (
            "namespace torch {\n"
            + "".join(f"void {name}(struct Unused*) = delete;\n" for name in sorted(defined))
            + "}\n"
        )

    def _aliases(self) -> str:
        """Return this torch's definitions of `torch::Tensor`, `torch::kFloat32` and the like."""
        return _INCLUDE_LINE.sub("", (self._torch / _TYPES).read_text())
