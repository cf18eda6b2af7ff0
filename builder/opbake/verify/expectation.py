"""What an image must prove. It is made from a target, stored in the image, and read back by `verify`."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated

from packaging.requirements import Requirement
from packaging.version import Version
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from opbake.matrix.configs import with_implied
from opbake.model.accelerators import Accelerator, find_accelerator
from opbake.model.choices import Required
from opbake.model.errors import BadInput
from opbake.model.labels import recorded_in
from opbake.model.ops import DEFAULT_OPS, OPS, Op, find_op
from opbake.model.packages import UserCheck, name_of
from opbake.model.platforms import Baseline, find_baseline
from opbake.model.target import LABEL_PREFIX, DeepSpeed, Target
from opbake.verify import record
from opbake.verify.training_config import TrainingConfig


@dataclass(frozen=True)
class ExpectedExtension:
    """An extension without its source and its variables, which may be private."""

    name: str
    imports: tuple[str, ...] = ()
    device_code: bool = True


class _Stored(BaseModel):
    """The record's format. Images of 0.1 and 0.2 lack the later fields."""

    accelerator: str = ""
    ops: str = ""
    archs: str = ""
    cpu_baseline: str = Field("", alias="cpu-baseline")
    deepspeed: str = ""
    commit: str = Field("", alias="deepspeed-commit")
    torch: str = ""
    toolkit: str = ""
    packages: tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] | None = None
    extensions: tuple[ExpectedExtension, ...] = ()
    checks: tuple[UserCheck, ...] = ()
    python: str = ""
    interpreter: str | None = None
    exact: bool = False
    configs: tuple[TrainingConfig, ...] = ()
    rdma: bool | None = None
    overridden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expectation:
    """Whatever is left empty is taken from the image itself, or not checked."""

    ops: tuple[Op, ...] = ()
    accelerator: Accelerator | None = None
    archs: tuple[str, ...] = ()
    cpu_baseline: Baseline | None = None
    deepspeed: DeepSpeed | None = None
    torch: str = ""
    toolkit: str = ""
    python: str = ""
    interpreter: str | None = None
    """The command that must start the Python with DeepSpeed."""
    exact: bool = False
    """The ops and archs must be these very ones, not merely enough."""
    configs: tuple[TrainingConfig, ...] = ()
    packages: tuple[str, ...] | None = None
    """The requirements that the matrix asked for. None for an image that does not record them."""
    overridden: tuple[str, ...] = ()
    """The packages for which a uv project has set other packages' requirements aside."""
    extensions: tuple[ExpectedExtension, ...] = ()
    checks: tuple[UserCheck, ...] = ()
    rdma: bool | None = None
    """Whether the target asked for the RDMA libraries. None for an image that does not record it."""
    required: Required = Required.LOADED
    missing_labels: tuple[str, ...] = ()
    changed_labels: tuple[str, ...] = ()

    @classmethod
    def of_target(cls, target: Target, required: Required = Required.LOADED) -> "Expectation":
        """Make the expectation by way of its stored form, so that `verify` cannot read back another."""
        return replace(cls._of_record(record.Found(_record_of(target))), required=required)

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Expectation":
        try:
            return cls._of_record(record.read(recorded_in(labels)))
        except ValidationError as invalid:
            first = invalid.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, TypeError, RecursionError) as invalid:
            reason = str(invalid)
        fix = "Upgrade opbake if a newer one built the image. If not, build it again and leave its labels alone."
        raise BadInput("unreadable-labels", f"The image's labels cannot be read: {reason}", fix)

    @classmethod
    def _of_record(cls, found: record.Found) -> "Expectation":
        stored = _Stored.model_validate(found.values)
        return cls(
            ops=tuple(find_op(name) for name in stored.ops.split(",") if name),
            accelerator=find_accelerator(stored.accelerator) if stored.accelerator else None,
            archs=tuple(arch for arch in stored.archs.split(",") if arch),
            cpu_baseline=find_baseline(stored.cpu_baseline) if stored.cpu_baseline else None,
            deepspeed=DeepSpeed(version=stored.deepspeed, ref=stored.commit) if found.values else None,
            torch=stored.torch,
            toolkit=stored.toolkit,
            python=stored.python,
            interpreter=stored.interpreter,
            exact=stored.exact,
            configs=stored.configs,
            packages=stored.packages,
            overridden=stored.overridden,
            extensions=stored.extensions,
            checks=stored.checks,
            rdma=stored.rdma,
            missing_labels=tuple(LABEL_PREFIX + name for name in found.missing),
            changed_labels=tuple(LABEL_PREFIX + name for name in found.changed),
        )

    @property
    def named_packages(self) -> dict[str, tuple[str, ...]]:
        """The packages that the matrix names, each with the modules that it is said to have."""
        packages: dict[str, tuple[str, ...]] = {name_of(requirement): () for requirement in self.packages or ()}
        return packages | {extension.name: extension.imports for extension in self.extensions}

    def ops_on(self, *accelerators: Accelerator, release: Version | None = None) -> tuple[Op, ...]:
        """List the ops to prove: those asked for, and those that the configs lead to on these accelerators."""
        names = [op.name for op in self.ops]
        for config, accelerator in itertools.product(self.configs, accelerators):
            names += with_implied(config.needs, accelerator).certain
            names += [name for name in config.needs.allowed if OPS[name].exists(accelerator.name, release)]
        # A config may need no op, and a report with nothing proved must not pass.
        return tuple(OPS[name] for name in dict.fromkeys(names)) or DEFAULT_OPS[:1]

    def with_options(self, options: "Expectation") -> "Expectation":
        """Replace each part that the options of `verify` give."""
        expected = replace(
            self,
            ops=options.ops or self.ops,
            archs=options.archs or self.archs,
            cpu_baseline=options.cpu_baseline or self.cpu_baseline,
            exact=self.exact and not (options.ops or options.archs),
            configs=options.configs or self.configs,
            required=options.required,
        )
        if options.accelerator in (None, self.accelerator):
            return expected
        return replace(expected, accelerator=options.accelerator, archs=options.archs, toolkit="", exact=False)


def expectation_labels(target: Target) -> dict[str, str]:
    """Return the labels that hold a target's expectation."""
    values = _record_of(target)
    try:
        return {LABEL_PREFIX + name: text for name, text in record.write(values).items()}
    except ValueError as too_long:
        message = f"The checks, packages and configs of {target.id} do not fit into an image's labels: {too_long}."
        fix = "Copy a long script into the image and let the check call it, or list fewer configs."
        raise BadInput("invalid-matrix", message, fix) from None


def _record_of(target: Target) -> dict[str, object]:
    extensions = [ExpectedExtension(built.name, built.imports, built.device_code) for built in target.extensions]
    return {
        "accelerator": target.accelerator.name,
        "ops": ",".join(op.name for op in target.ops),
        "archs": ",".join(target.archs),
        "cpu-baseline": target.cpu_baseline.name,
        "deepspeed": target.deepspeed.version,
        "deepspeed-commit": target.deepspeed.ref,
        "torch": target.torch,
        "toolkit": target.toolkit,
        "packages": target.requested_packages,
        "overridden": target.overridden,
        "extensions": list(map(asdict, extensions)),
        "checks": list(map(asdict, target.checks)),
        "python": target.python,
        "interpreter": "python3",
        "exact": True,
        "rdma": target.rdma,
        "configs": [asdict(TrainingConfig.read(path)) for path in target.configs],
    }
