"""From DeepSpeed's settings to its ops."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from opbake.matrix.configs.config import Config, Flaw
from opbake.matrix.configs.known_keys import DEVICES, OPTIMIZERS, STAGES, ZERO
from opbake.model.ops import OPS, optimizer_op

_STAGE = f"{ZERO}.stage"
_OPTIMIZER_DEVICE = f"{ZERO}.offload_optimizer.device"
_PARAMETER_DEVICE = f"{ZERO}.offload_param.device"


class Likelihood(IntEnum):
    UP_TO_SCRIPT = 0
    """The config does not say, and some scripts use the op."""
    ALLOWED = 1
    """The config needs the op for some value of an `auto`, or after some call in the script."""
    CERTAIN = 2


@dataclass(frozen=True)
class NeededOp:
    op: str
    because: str
    likelihood: Likelihood = Likelihood.CERTAIN


@dataclass(frozen=True)
class NeededOps:
    every: tuple[NeededOp, ...]
    uses_deepspeed: bool = True
    by_accelerate: bool = False
    flaws: tuple[Flaw, ...] = ()

    @property
    def certain(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.CERTAIN]

    @property
    def maybe(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is not Likelihood.CERTAIN]

    @property
    def allowed(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.ALLOWED]


class _Run(NamedTuple):
    """The settings that a launcher may fill in for `auto`."""

    stage: str
    optimizer_device: str
    parameter_device: str
    optimizer: str


def needed_ops(config: Config, *, by_accelerate: bool) -> NeededOps:
    """List a config's ops. One is certain if the run needs it whatever each `auto` turns out to be."""
    outcomes = [_strongest(_needs_in(run, config, by_accelerate)) for run in _possible_runs(config)]
    needs = []
    for op, need in _strongest(need for outcome in outcomes for need in outcome.values()).items():
        always = all(op in outcome and outcome[op].likelihood is Likelihood.CERTAIN for outcome in outcomes)
        needs.append(need if always else replace(need, likelihood=min(need.likelihood, Likelihood.ALLOWED)))
    return NeededOps(tuple(needs))


def _strongest(needs: Iterator[NeededOp]) -> dict[str, NeededOp]:
    by_op: dict[str, NeededOp] = {}
    for need in needs:
        if need.op not in by_op or need.likelihood > by_op[need.op].likelihood:
            by_op[need.op] = need
    return by_op


def _possible_runs(config: Config) -> Iterator[_Run]:
    def values(setting: str, known: tuple[str, ...], absent: str) -> tuple[str, ...]:
        word = config.word(setting)
        return known if word == "auto" else (word or absent,)

    choices = (
        values(_STAGE, STAGES, "0"),
        values(_OPTIMIZER_DEVICE, DEVICES, "cpu" if config.is_on(f"{ZERO}.cpu_offload") else "none"),
        values(_PARAMETER_DEVICE, DEVICES, "none"),
        values("optimizer.type", tuple(OPTIMIZERS), ""),
    )
    return itertools.starmap(_Run, itertools.product(*choices))


def _needs_in(run: _Run, config: Config, by_accelerate: bool) -> Iterator[NeededOp]:
    for need in itertools.chain(_optimizer(run, config, by_accelerate), _storage(run, config), _other(run, config)):
        yield need
        if companion := OPS[need.op].companion:
            because = f"newer DeepSpeed releases load it together with {need.op}"
            yield NeededOp(companion, because, Likelihood.UP_TO_SCRIPT)


def _optimizer(run: _Run, config: Config, by_accelerate: bool) -> Iterator[NeededOp]:
    offloads = run.optimizer_device != "none"
    offload = config.quote(_OPTIMIZER_DEVICE if config.word(_OPTIMIZER_DEVICE) else f"{ZERO}.cpu_offload")
    uses_reflow = config.has_section(f"{ZERO}.reflow") and not config.has_section(f"{ZERO}.zenflow")
    if run.optimizer:
        op = optimizer_op(run.optimizer, offloaded=offloads, reflow=uses_reflow)
        because = config.quote("optimizer.type") + (f" and {offload}" if offloads else "")
        if op and op.reflow:
            yield NeededOp(op.name, f"{because}, with {ZERO}.reflow")
        elif op and not ("Adam" in op.optimizers and config.is_on("optimizer.params.torch_adam")):
            yield NeededOp(op.name, because)
    elif not offloads:
        yield NeededOp("fused_adam", "no optimizer is set, so the script chooses one", Likelihood.UP_TO_SCRIPT)
    elif uses_reflow:
        yield NeededOp("reflow_cpu_adam", f"{offload}, with {ZERO}.reflow")
    elif not config.tree.get("zero_force_ds_cpu_optimizer", True):
        yield NeededOp("cpu_adam", f"{offload}, and the script chooses the optimizer", Likelihood.UP_TO_SCRIPT)
    else:
        yield NeededOp("cpu_adam", offload)
        if by_accelerate:
            for name in ("Adagrad", "Lion"):
                yield NeededOp(f"cpu_{name.lower()}", f"{offload}, if the script uses {name}", Likelihood.UP_TO_SCRIPT)


def _storage(run: _Run, config: Config) -> Iterator[NeededOp]:
    transport = "gds" if config.is_on("aio.use_gds") else "async_io"
    if run.stage == "3" and run.optimizer_device == "nvme":
        yield NeededOp("async_io", config.quote(_OPTIMIZER_DEVICE))
    if run.stage == "3" and run.parameter_device == "nvme":
        yield NeededOp(transport, config.quote(_PARAMETER_DEVICE))
    if config.word("checkpoint.writer.type") == "fast":
        yield from (NeededOp(op, config.quote("checkpoint.writer.type")) for op in (transport, "utils"))


def _other(run: _Run, config: Config) -> Iterator[NeededOp]:
    for op in OPS.values():
        switches = (*op.switches, *(op.zero3_switches if run.stage == "3" else ()))
        yield from (NeededOp(op.name, config.quote(setting)) for setting in switches if config.is_on(setting))
    if config.has_section(f"{ZERO}.zenflow"):
        yield NeededOp("cpu_adam", f"{ZERO}.zenflow is set")
    if config.is_on("compile.deepcompile"):
        yield NeededOp("dc", "compile.deepcompile is true, once the script calls engine.compile()", Likelihood.ALLOWED)
