"""The keys of a target, and of `defaults`."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator

from opbake.matrix import values
from opbake.target import DeepSpeed

AXES = {"deepspeed": "ds", "torch": "torch", "python": "py"}
"""The keys under which a list is an axis, each with its mark in a target's id."""

_OneOrMore = BeforeValidator(values.as_list)
_Words = BeforeValidator(values.words)
_Assignments = BeforeValidator(values.assignments)

_DeepSpeed = Annotated[DeepSpeed, PlainValidator(values.deepspeed)]
_Torch = Annotated[str, BeforeValidator(values.torch_version)]
_Python = Annotated[str, BeforeValidator(values.python_version)]
_Toolkit = Annotated[str, BeforeValidator(values.toolkit_version)]
_Image = Annotated[str, BeforeValidator(values.image)]
_Line = Annotated[str, BeforeValidator(values.one_line)]
_Variable = Annotated[str, BeforeValidator(values.variable_name)]
_Label = Annotated[str, BeforeValidator(values.label_name)]


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Exclusion(_Keys):
    """Drops each combination that has all of these values."""

    deepspeed: Annotated[list[_DeepSpeed], _OneOrMore] = []
    torch: Annotated[list[_Torch], _OneOrMore] = []
    python: Annotated[list[_Python], _OneOrMore] = []


class Entry(_Keys):
    accelerator: _Line = ""
    base: _Image = ""
    build_base: _Image = ""
    toolchain: Annotated[str, BeforeValidator(values.toolchain)] = ""
    deepspeed: Annotated[list[_DeepSpeed], _OneOrMore] = []
    torch: Annotated[list[_Torch], _OneOrMore] = []
    python: Annotated[list[_Python], _OneOrMore] = []
    exclude: Annotated[list[Exclusion], _OneOrMore] = []
    torch_index: Annotated[str, BeforeValidator(values.torch_index)] = ""
    cuda: _Toolkit = ""
    rocm: _Toolkit = ""
    gaudi: _Toolkit = ""
    archs: Annotated[list[str], _Words] = []
    ops: Annotated[list[str], _Words] = ["fused_adam", "cpu_adam"]
    configs: Annotated[list[_Line], _OneOrMore] = []
    cpu_baseline: _Line = ""
    pip: Annotated[list[Annotated[str, BeforeValidator(values.requirement)]], _OneOrMore] = []
    system: Annotated[list[Annotated[str, BeforeValidator(values.system_package)]], _Words] = []
    env: Annotated[dict[_Variable, _Line], _Assignments, AfterValidator(values.environment)] = {}
    labels: Annotated[dict[_Label, _Line], _Assignments] = {}
