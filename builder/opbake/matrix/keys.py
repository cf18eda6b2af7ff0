"""The keys of a target, and of `defaults`. Their descriptions and typed shapes also make the JSON Schema."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator

from opbake.matrix import values
from opbake.model.ops import DEFAULT_OPS
from opbake.model.platforms import Platform, find_platform
from opbake.model.target import DeepSpeed

AXES = {"deepspeed": "ds", "torch": "torch", "python": "py"}
"""The keys under which a list is an axis, each with its mark in a target's id."""


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Commit(_Keys):
    git: str
    ref: str | int


def _typed_as(shape: Any, read: Callable[[Any], Any]) -> BeforeValidator:
    return BeforeValidator(read, json_schema_input_type=shape | None)


# An editor takes an unquoted 3.10 for a number, though opbake reads it as typed.
_Number = str | float
_Numbers = _typed_as(_Number | list[_Number], values.as_list)
_Sources = _typed_as(_Number | Commit | list[_Number | Commit], values.as_list)
_Texts = _typed_as(str | list[str], values.as_list)
_Words = _typed_as(_Number | list[_Number], values.words)
_Assignments = _typed_as(dict[str, _Number | bool | None] | list[str], values.assignments)

_DeepSpeed = Annotated[DeepSpeed, PlainValidator(values.deepspeed)]
_Torch = Annotated[str, BeforeValidator(values.torch_version)]
_Python = Annotated[str, BeforeValidator(values.python_version)]
_Toolkit = Annotated[str, _typed_as(_Number, values.toolkit_version)]
_Image = Annotated[str, _typed_as(str, values.image)]
_Line = Annotated[str, _typed_as(str, values.one_line)]
_Boolean = Annotated[bool, _typed_as(bool | str, values.boolean)]
_Packages = Annotated[list[Annotated[str, BeforeValidator(values.system_package)]], _Words]
_Variable = Annotated[str, BeforeValidator(values.variable_name)]
_Platforms = Annotated[
    list[Annotated[Platform, PlainValidator(find_platform)]], _typed_as(str | list[str], values.words)
]
_Label = Annotated[str, BeforeValidator(values.label_name)]


class Exclusion(_Keys):
    """Drops each combination that has all of these values."""

    deepspeed: Annotated[list[_DeepSpeed], _Sources] = []
    torch: Annotated[list[_Torch], _Numbers] = []
    python: Annotated[list[_Python], _Numbers] = []
    platform: _Platforms = []


class ExtensionEntry(_Keys):
    """A package that is compiled against the image's torch."""

    requirement: _Line
    """A requirement, or the path of a local project."""
    imports: Annotated[list[Annotated[str, BeforeValidator(values.module_name)]], _Words] = []
    """The modules that must import. Default: those that opbake knows, else its top-level modules."""
    env: Annotated[dict[_Variable, _Line], _Assignments] = {}
    """Environment variables for its build."""
    device_code: _Boolean = True
    """False if it has no GPU code on purpose."""


class ContainerfileEntry(_Keys):
    """A Containerfile whose context is not its own folder. Both paths are relative to the matrix."""

    file: _Line
    context: _Line = ""
    """The folder that COPY reads from. Default: the file's own."""


class CheckEntry(_Keys):
    """A command that must exit 0 in the final image."""

    name: _Line = ""
    """Default: the command."""
    run: Annotated[tuple[str, ...], _typed_as(str | list[_Number | bool], values.command)]
    """A shell line, or a list of arguments."""
    device: _Boolean = False
    """True if it needs the accelerator. It is then skipped without --device."""
    timeout: Annotated[int, _typed_as(_Number, values.timeout)] = 120
    """Such as 90s or 10m. Default: 2m."""


class Entry(_Keys):
    accelerator: _Line = ""
    """What the image runs on. Default: the target's name, if that is an accelerator."""
    platform: _Platforms = []
    """linux/amd64 or linux/arm64. A list gives an image for each, under one release tag. Default: linux/amd64."""
    base: _Image = ""
    """The final image's base, with apt, dnf or microdnf."""
    build_base: _Image = ""
    """Where the ops compile. None of it reaches the final image. Default: base."""
    toolchain: Annotated[str, _typed_as(str, values.toolchain)] = ""
    """Where the GPU compiler comes from: `wheels` (CUDA 13 or ROCm 7.14, and later) or `base`."""
    deepspeed: Annotated[list[_DeepSpeed], _Sources] = []
    """A release, or {git: URL, ref: COMMIT}. A list is an axis."""
    torch: Annotated[list[_Torch], _Numbers] = []
    """A release. A list is an axis."""
    python: Annotated[list[_Python], _Numbers] = []
    """The base's own Python, or one that its distribution has. A list is an axis."""
    exclude: Annotated[list[Exclusion], _typed_as(Exclusion | list[Exclusion], values.as_list)] = []
    """Combinations of the axes to drop."""
    torch_index: Annotated[str, _typed_as(str, values.torch_index)] = ""
    """A channel of torch's index, such as cpu, cu126 or rocm7.2, or pypi, or base for the base's own torch.

    Default: follows from the toolkit.
    """
    cuda: _Toolkit = ""
    """CUDA's version. Default: that of torch on PyPI."""
    rocm: _Toolkit = ""
    """ROCm's version."""
    gaudi: _Toolkit = ""
    """The version of the Gaudi software."""
    archs: Annotated[list[str], _Words] = []
    """The cards to compile for, such as 8.0, 9.0+PTX or gfx942."""
    ops: Annotated[list[str], _Words] = [op.name for op in DEFAULT_OPS]
    """The ops to precompile, or `all` for every op that the target can have."""
    configs: Annotated[list[_Line], _Texts] = []
    """DeepSpeed or Accelerate configs, as paths or globs relative to the matrix. The ops that they need are added."""
    cpu_baseline: Annotated[list[str], _typed_as(str | list[str], values.words)] = []
    """The oldest CPU that the image must run on, with one level for each platform. Default: x86-64-v3 and armv8-a."""
    pip: Annotated[list[_Line], _Texts] = []
    """More Python packages: requirements, `-r FILE`, `-c FILE`, local projects and local wheels."""
    extensions: Annotated[
        list[ExtensionEntry], _typed_as(str | ExtensionEntry | list[str | ExtensionEntry], values.extension_entries)
    ] = []
    """Packages to compile against the image's torch, such as flash-attn."""
    compiler: Annotated[bool | None, _typed_as(bool | str, values.boolean)] = None
    """Whether the image gets a C compiler and Python's headers, for Triton. Default: on cuda and rocm."""
    rdma: Annotated[bool | None, _typed_as(bool | str, values.boolean)] = None
    """Whether the image gets the libraries for InfiniBand and RoCE. Default: on cuda and rocm."""
    build_system: _Packages = []
    """System packages for compiling. None of them reaches the final image."""
    system: _Packages = []
    """More system packages."""
    env: Annotated[dict[_Variable, _Line], AfterValidator(values.environment), _Assignments] = {}
    """Environment variables, taken literally. They merge with the defaults."""
    labels: Annotated[dict[_Label, _Line], _Assignments] = {}
    """Image labels, taken literally. They merge with the defaults."""
    containerfile: Annotated[
        ContainerfileEntry | None, _typed_as(str | ContainerfileEntry, values.containerfile_entry)
    ] = None
    """Your own last steps, as a path or {file: PATH, context: FOLDER}. They start FROM ${BASE_IMAGE}."""
    checks: Annotated[list[CheckEntry], _typed_as(CheckEntry | list[CheckEntry], values.as_list)] = []
    """Your own conditions for the tag."""


NESTED_KEYS: dict[str, type[BaseModel]] = {
    "exclude": Exclusion,
    "extensions": ExtensionEntry,
    "checks": CheckEntry,
    "containerfile": ContainerfileEntry,
}
