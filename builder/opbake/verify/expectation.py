"""What an image should be. Whatever is left empty here is taken from the image itself, or not checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opbake.accelerators import Accelerator, find_accelerator
from opbake.baselines import Baseline, find_baseline
from opbake.choices import Required
from opbake.configs import read_needs
from opbake.errors import BadInput, Mistake
from opbake.labels import recorded_in
from opbake.ops import OPS, Op, find_op
from opbake.target import DeepSpeed, Target


@dataclass(frozen=True)
class Expectation:
    ops: tuple[Op, ...] = (OPS["fused_adam"],)
    accelerator: Accelerator | None = None
    archs: tuple[str, ...] = ()
    cpu_baseline: Baseline | None = None
    deepspeed: DeepSpeed | None = None
    torch: str = ""
    toolkit: str = ""
    python: str = ""
    exact: bool = False
    """opbake has just built it, so the ops and archs must be these very ones, not merely enough."""
    trains: bool = False
    """A whole run is expected to work, so the ops that every run on the accelerator loads count too."""
    required: Required = Required.LOADED

    def ops_on(self, *accelerators: Accelerator) -> tuple[Op, ...]:
        implied = [OPS[name] for each in accelerators for name in each.implied_ops] if self.trains else []
        return tuple(dict.fromkeys([*self.ops, *implied]))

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
            )
        except KeyError:
            return cls()
        except Mistake as mistake:
            message = f"The image's labels cannot be read: {mistake.message}"
            raise BadInput("unreadable-labels", message, "Upgrade opbake if a newer one built it.") from mistake


@dataclass(frozen=True)
class Wishes:
    """What the options of `verify` ask for. Each one given replaces what the labels say."""

    ops: tuple[Op, ...] | None
    archs: tuple[str, ...]
    cpu_baseline: Baseline | None
    accelerator: Accelerator | None
    required: Required
    trains: bool

    @classmethod
    def read(
        cls,
        ops: list[str],
        configs: list[Path],
        archs: list[str],
        cpu_baseline: str | None,
        accelerator: str | None,
        required: Required,
    ) -> "Wishes":
        runs = [read_needs(path) for path in configs]
        names = [*ops, *(name for needs in runs for name in needs.certain + needs.allowed)]
        return cls(
            ops=tuple(dict.fromkeys(map(find_op, names))) if ops or configs else None,
            archs=tuple(archs),
            cpu_baseline=find_baseline(cpu_baseline) if cpu_baseline else None,
            accelerator=find_accelerator(accelerator) if accelerator else None,
            required=required,
            trains=any(needs.uses_deepspeed for needs in runs),
        )

    def over(self, labelled: Expectation) -> Expectation:
        return replace(
            labelled,
            ops=labelled.ops if self.ops is None else self.ops,
            archs=self.archs or labelled.archs,
            cpu_baseline=self.cpu_baseline or labelled.cpu_baseline,
            accelerator=self.accelerator or labelled.accelerator,
            required=self.required,
            trains=self.trains,
        )
