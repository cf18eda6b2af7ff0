"""From DeepSpeed's settings to its ops."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opbake.configs.needs import Likelihood, Need, Needs
from opbake.configs.reading import Config
from opbake.errors import Mistake
from opbake.ops import OPS
from opbake.text import suggest

_ZERO = "zero_optimization"
_STAGE = f"{_ZERO}.stage"
_OPTIMIZER_DEVICE = f"{_ZERO}.offload_optimizer.device"
_PARAMETER_DEVICE = f"{_ZERO}.offload_param.device"
_DEVICES = ("none", "cpu", "nvme")

# Each optimizer's op without offload, and with it.
_OPTIMIZER_OPS = {
    "adam": ("fused_adam", "cpu_adam"),
    "adamw": ("fused_adam", "cpu_adam"),
    "muon": ("fused_adam", "cpu_adam"),
    "adagrad": ("", "cpu_adagrad"),
    "lion": ("fused_lion", "cpu_lion"),
    "lamb": ("fused_lamb", "fused_lamb"),
}
_OPTIMIZERS_WITHOUT_OPS = (
    "onebitadam zerooneadam onebitlamb muadam muadamw musgd "
    "sgd asgd adadelta adafactor adamax lbfgs nadam radam rmsprop rprop sparseadam"
)
_QUANTIZED = ("zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients")


class _Run(NamedTuple):
    """The settings that a launcher may fill in for `auto`."""

    stage: str
    optimizer_device: str
    parameter_device: str
    optimizer: str


def needs_of(config: Config, *, by_accelerate: bool) -> Needs:
    """An op is certain if the run needs it whatever each `auto` turns out to be."""
    outcomes = [_strongest(_needs_in(run, config, by_accelerate)) for run in _possible_runs(config)]
    needs = []
    for op, need in _strongest(need for outcome in outcomes for need in outcome.values()).items():
        always = all(op in outcome and outcome[op].likelihood is Likelihood.CERTAIN for outcome in outcomes)
        needs.append(need if always else replace(need, likelihood=min(need.likelihood, Likelihood.ALLOWED)))
    return Needs(tuple(needs))


def _strongest(needs: Iterator[Need]) -> dict[str, Need]:
    by_op: dict[str, Need] = {}
    for need in needs:
        if need.op not in by_op or need.likelihood > by_op[need.op].likelihood:
            by_op[need.op] = need
    return by_op


def _possible_runs(config: Config) -> Iterator[_Run]:
    def values(setting: str, known: tuple[str, ...], absent: str) -> tuple[str, ...]:
        word = config.word(setting)
        if word == "auto":
            return known
        if word and word not in known:
            raise Mistake(f"{config.quote(setting)}, which DeepSpeed does not know.", suggest(word, known))
        return (word or absent,)

    choices = (
        values(_STAGE, ("0", "1", "2", "3"), "0"),
        values(_OPTIMIZER_DEVICE, _DEVICES, "cpu" if config.is_on(f"{_ZERO}.cpu_offload") else "none"),
        values(_PARAMETER_DEVICE, _DEVICES, "none"),
        values("optimizer.type", (*_OPTIMIZER_OPS, *_OPTIMIZERS_WITHOUT_OPS.split()), ""),
    )
    return itertools.starmap(_Run, itertools.product(*choices))


def _needs_in(run: _Run, config: Config, by_accelerate: bool) -> Iterator[Need]:
    for need in itertools.chain(_optimizer(run, config, by_accelerate), _storage(run, config), _other(run, config)):
        yield need
        if companion := OPS[need.op].companion:
            yield Need(companion, f"newer releases load it with {need.op}, and build the two", Likelihood.UP_TO_SCRIPT)


def _optimizer(run: _Run, config: Config, by_accelerate: bool) -> Iterator[Need]:
    offloads = run.optimizer_device != "none"
    offload = config.quote(_OPTIMIZER_DEVICE if config.word(_OPTIMIZER_DEVICE) else f"{_ZERO}.cpu_offload")
    uses_reflow = config.get(f"{_ZERO}.reflow") is not None and config.get(f"{_ZERO}.zenflow") is None
    if run.optimizer:
        op = _OPTIMIZER_OPS.get(run.optimizer, ("", ""))[offloads]
        because = config.quote("optimizer.type") + (f" and {offload}" if offloads else "")
        if uses_reflow and f"reflow_{op}" in OPS:
            yield Need(f"reflow_{op}", f"{because}, with {_ZERO}.reflow")
        elif op and not (op.endswith("_adam") and config.is_on("optimizer.params.torch_adam")):
            yield Need(op, because)
    elif not offloads:
        yield Need("fused_adam", "no optimizer is set, so the script chooses one", Likelihood.UP_TO_SCRIPT)
    elif uses_reflow:
        yield Need("reflow_cpu_adam", f"{offload}, with {_ZERO}.reflow")
    elif config.word("zero_force_ds_cpu_optimizer") == "false":
        yield Need("cpu_adam", f"{offload}, and the script chooses the optimizer", Likelihood.UP_TO_SCRIPT)
    else:
        yield Need("cpu_adam", offload)
        for name in ("Adagrad", "Lion") if by_accelerate else ():
            yield Need(f"cpu_{name.lower()}", f"{offload}, if the script uses {name}", Likelihood.UP_TO_SCRIPT)


def _storage(run: _Run, config: Config) -> Iterator[Need]:
    transport = "gds" if config.is_on("aio.use_gds") else "async_io"
    if run.stage == "3" and run.optimizer_device == "nvme":
        yield Need("async_io", config.quote(_OPTIMIZER_DEVICE))
    if run.stage == "3" and run.parameter_device == "nvme":
        yield Need(transport, config.quote(_PARAMETER_DEVICE))
    if config.word("checkpoint.writer.type") == "fast":
        yield from (Need(op, config.quote("checkpoint.writer.type")) for op in (transport, "utils"))


def _other(run: _Run, config: Config) -> Iterator[Need]:
    switches = {
        f"{_ZERO}.offload_optimizer.super_offload": "cpu_adam",
        "data_efficiency.data_routing.random_ltd.enabled": "random_ltd",
        **{f"{_ZERO}.{name}": "quantizer" for name in _QUANTIZED if run.stage == "3"},
    }
    yield from (Need(op, config.quote(setting)) for setting, op in switches.items() if config.is_on(setting))
    if config.get(f"{_ZERO}.zenflow") is not None:
        yield Need("cpu_adam", f"{_ZERO}.zenflow is set")
    if config.is_on("compile.deepcompile"):
        yield Need("dc", "compile.deepcompile is true, once the script calls engine.compile()", Likelihood.ALLOWED)
