"""What an image should be. Whatever is left empty here is taken from the image itself, or not checked."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from packaging.requirements import Requirement
from pydantic import AfterValidator, BaseModel, TypeAdapter

from opbake.matrix.configs import NeededOps, with_implied
from opbake.model.accelerators import Accelerator, find_accelerator
from opbake.model.baselines import Baseline, find_baseline
from opbake.model.choices import Required
from opbake.model.errors import BadInput
from opbake.model.labels import recorded_in
from opbake.model.ops import DEFAULT_OPS, OPS, Op, find_op
from opbake.model.packages import Extension, UserCheck
from opbake.model.target import DeepSpeed, Target
from opbake.verify.filled_config import FilledConfig


class _LabelledExtension(BaseModel):
    name: str
    imports: tuple[str, ...]
    device_code: bool


_PACKAGES: TypeAdapter[tuple[str, ...] | None] = TypeAdapter(
    tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] | None
)
_EXTENSIONS = TypeAdapter(list[_LabelledExtension])
_CHECKS = TypeAdapter(tuple[UserCheck, ...])


@dataclass(frozen=True)
class Expectation:
    ops: tuple[Op, ...] = DEFAULT_OPS[:1]
    accelerator: Accelerator | None = None
    archs: tuple[str, ...] = ()
    cpu_baseline: Baseline | None = None
    deepspeed: DeepSpeed | None = None
    torch: str = ""
    toolkit: str = ""
    python: str = ""
    exact: bool = False
    """opbake has just built it, so the ops and archs must be these very ones, not merely enough."""
    runs: tuple[NeededOps, ...] = ()
    """The configs that must work."""
    configs: tuple[FilledConfig, ...] = ()
    packages: tuple[str, ...] | None = None
    """The requirements that the matrix asked for. None for an image that does not record them."""
    extensions: tuple[Extension, ...] = ()
    checks: tuple[UserCheck, ...] = ()
    required: Required = Required.LOADED

    def ops_on(self, *accelerators: Accelerator) -> tuple[Op, ...]:
        names = [op.name for op in self.ops]
        for needs, accelerator in itertools.product(self.runs, accelerators):
            names += with_implied(needs, accelerator).certain
            names += [name for name in needs.allowed if OPS[name].exists(accelerator.name, None)]
        # A config may need no op, and a report with nothing proved must not pass.
        return tuple(OPS[name] for name in dict.fromkeys(names)) or Expectation.ops

    @classmethod
    def of_target(cls, target: Target, required: Required) -> "Expectation":
        return cls(
            ops=target.ops,
            accelerator=target.accelerator,
            archs=target.archs,
            cpu_baseline=target.cpu_baseline,
            deepspeed=target.deepspeed,
            torch=target.torch,
            toolkit=target.toolkit,
            python=target.python,
            exact=True,
            configs=tuple(map(FilledConfig.read, target.configs)),
            packages=target.requested_packages,
            extensions=target.extensions,
            checks=target.checks,
            required=required,
        )

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Expectation":
        recorded = recorded_in(labels)
        try:
            return cls(
                ops=tuple(map(find_op, recorded["ops"].split(","))),
                accelerator=find_accelerator(recorded["accelerator"]),
                archs=tuple(filter(None, recorded["archs"].split(","))),
                cpu_baseline=find_baseline(recorded["cpu-baseline"]),
                deepspeed=DeepSpeed(version=recorded["deepspeed"], ref=recorded["deepspeed-commit"]),
                torch=recorded["torch"],
                toolkit=recorded["toolkit"],
                packages=_PACKAGES.validate_json(recorded.get("packages", "null")),
                extensions=tuple(
                    Extension(each.name, each.name, imports=each.imports, device_code=each.device_code)
                    for each in _EXTENSIONS.validate_json(recorded.get("extensions", "[]"))
                ),
                checks=_CHECKS.validate_json(recorded.get("checks", "[]")),
            )
        except KeyError:
            return cls()
        except ValueError as invalid:
            message = f"The image's labels cannot be read: {str(invalid).splitlines()[0]}"
            raise BadInput("unreadable-labels", message, "Upgrade opbake if a newer one built it.") from invalid


@dataclass(frozen=True)
class Overrides:
    """What the options of `verify` ask for. Each one replaces what the labels say, but a config adds to it."""

    ops: tuple[Op, ...]
    runs: tuple[NeededOps, ...]
    archs: tuple[str, ...]
    cpu_baseline: Baseline | None
    accelerator: Accelerator | None
    required: Required
    configs: tuple[FilledConfig, ...] = ()

    def over(self, labelled: Expectation) -> Expectation:
        if self.accelerator not in (None, labelled.accelerator):
            labelled = replace(labelled, accelerator=self.accelerator, archs=(), toolkit="")
        return replace(
            labelled,
            ops=self.ops or (() if self.runs and labelled.deepspeed is None else labelled.ops),
            configs=self.configs,
            runs=self.runs,
            archs=self.archs or labelled.archs,
            cpu_baseline=self.cpu_baseline or labelled.cpu_baseline,
            required=self.required,
        )
