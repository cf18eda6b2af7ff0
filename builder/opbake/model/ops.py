"""What is known about DeepSpeed's ops. Every other module asks this table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from opbake.model.errors import InvalidValue
from opbake.model.platforms import Platform
from opbake.model.text import suggest

OLDEST_DEEPSPEED = "0.15.2"


@dataclass(frozen=True)
class Op:
    name: str
    since: Mapping[str, str] = field(compare=False)
    """The accelerators that have the op, each with the first DeepSpeed release in which it does."""
    variable_suffix: str = ""
    """What follows `DS_BUILD_`, where that is not the op's name."""
    kernels: bool = False
    """Its GPU build holds device code."""
    min_capability: int = 0
    uses_wavefront_size: bool = False
    libraries: tuple[str, ...] = ()
    """What it links beyond torch. `guest.headers` and `guest.toolkits` know their headers and packages."""
    rocm_headers: tuple[str, ...] = ()
    """The ROCm libraries whose headers it includes, beyond those that torch includes."""
    rocm_host_flags: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()
    """Python packages that its compile step needs."""
    companion: str = ""
    """Another op that it loads, in the releases that have that one."""
    own_avx512: bool = False
    """Its source asks for AVX-512 in some functions, whatever the compiler flags."""
    unity: bool = False
    """Its host files are known to compile as one, and verification runs the result."""
    refused: str = ""
    """Why opbake cannot build it."""
    earlier_releases: str = ""
    """Why opbake cannot build it in releases before `since`, where those have it too."""
    default: bool = False
    """It is built unless the matrix lists other ops."""
    always_on: tuple[str, ...] = ()
    """The accelerators on which every distributed run loads it."""
    vendor_kernels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The accelerators on which it is Python over a kernel of the vendor's, with that kernel's name."""
    optimizers: tuple[str, ...] = ()
    """The values of `optimizer.type` that lead to it. A soak uses the first."""
    offloads: bool = False
    """It is the op for those optimizers when their state is offloaded."""
    reflow: bool = False
    """It is the op for those optimizers when `zero_optimization.reflow` is set."""
    switches: tuple[str, ...] = ()
    """Config settings that load it when they are true."""
    zero3_switches: tuple[str, ...] = ()
    """The same, for those that act only at ZeRO stage 3."""
    soakable: bool = False
    """A soak can count the calls into it, although it is no optimizer."""

    @property
    def variable(self) -> str:
        return f"DS_BUILD_{self.variable_suffix or self.name.upper()}"

    def exists(self, accelerator: str, deepspeed: Version | None) -> bool:
        """Tell whether the op exists there. A git commit has no version yet, so the compile step judges it."""
        first = self.since.get(accelerator)
        return first is not None and (deepspeed is None or deepspeed >= Version(first))


def _on(*accelerators: str, since: str = OLDEST_DEEPSPEED, **later: str) -> dict[str, str]:
    return dict.fromkeys(accelerators, since) | later


_GPUS = ("cuda", "rocm")
_RAND, _BLAS = ("hiprand",), ("rocblas",)
_NEEDS_DSKERNELS = "it links the prebuilt deepspeed-kernels package, whose archs opbake cannot choose"
_XPU_ONLY = "it exists only for Intel XPU, which opbake does not build for"
_ADAMS = ("AdamW", "Adam", "Muon")
_ZERO = "zero_optimization"
_QUANTIZED = tuple(f"{_ZERO}.zero_quantized_{what}" for what in ("weights", "nontrainable_weights", "gradients"))

_TABLE = (
    Op(
        "fused_adam",
        _on(*_GPUS, "gaudi", "cpu"),
        kernels=True,
        unity=True,
        default=True,
        vendor_kernels={"gaudi": "hpu::optimizer_adamw"},
        optimizers=_ADAMS,
    ),
    Op(
        "cpu_adam",
        _on(*_GPUS, "gaudi", "cpu"),
        unity=True,
        default=True,
        optimizers=_ADAMS,
        offloads=True,
        switches=(f"{_ZERO}.offload_optimizer.super_offload",),
    ),
    Op("fused_lion", _on(*_GPUS), kernels=True, optimizers=("Lion",)),
    Op("cpu_lion", _on(*_GPUS, cpu="0.19.8"), unity=True, optimizers=("Lion",), offloads=True),
    Op("fused_lamb", _on(*_GPUS), kernels=True, optimizers=("Lamb",)),
    Op("cpu_adagrad", _on(*_GPUS, cpu="0.19.8"), optimizers=("Adagrad",), offloads=True),
    Op("reflow_cpu_adam", _on(*_GPUS, "cpu", since="0.20.2"), optimizers=_ADAMS, offloads=True, reflow=True),
    Op("reflow_cpu_lion", _on(*_GPUS, "cpu", since="0.20.2"), optimizers=("Lion",), offloads=True, reflow=True),
    Op(
        "async_io",
        _on("cuda", rocm="0.17.6", cpu="0.15.3"),
        "AIO",
        libraries=("aio",),
        companion="pin_memory",
        unity=True,
        soakable=True,
    ),
    Op("gds", _on("cuda"), libraries=("aio", "cufile"), companion="pin_memory", soakable=True),
    Op("pin_memory", _on(*_GPUS, "cpu", since="0.19.5"), unity=True, soakable=True),
    Op("deepspeed_shm_comm", _on("cpu"), "SHM_COMM", own_avx512=True, always_on=("cpu",)),
    Op("quantizer", _on(*_GPUS), kernels=True, uses_wavefront_size=True, zero3_switches=_QUANTIZED),
    Op("fp_quantizer", _on(*_GPUS), kernels=True, uses_wavefront_size=True, min_capability=8, rocm_headers=_RAND),
    Op("transformer", _on(*_GPUS), kernels=True, rocm_headers=_RAND + _BLAS),
    Op("stochastic_transformer", _on(*_GPUS), kernels=True, rocm_headers=_RAND + _BLAS),
    Op(
        "transformer_inference",
        _on(*_GPUS),
        kernels=True,
        uses_wavefront_size=True,
        min_capability=6,
        rocm_headers=_BLAS,
    ),
    Op("spatial_inference", _on(*_GPUS), kernels=True),
    Op(
        "random_ltd",
        _on(*_GPUS),
        kernels=True,
        uses_wavefront_size=True,
        rocm_headers=_RAND + _BLAS,
        switches=("data_efficiency.data_routing.random_ltd.enabled",),
    ),
    Op("inference_core_ops", _on("cuda"), kernels=True, min_capability=6),
    # g++ cannot read ROCm 6's header for bf16, and this op's host file does not use it.
    Op("ragged_ops", _on(*_GPUS), min_capability=6, rocm_host_flags=("-UBF16_AVAILABLE",)),
    Op("dc", _on(*_GPUS, since="0.16.6"), "DEEP_COMPILE", rocm_headers=("rccl",)),
    Op("utils", _on(*_GPUS, since="0.17.1")),
    Op("custom_collective", _on(*_GPUS, since="0.20.2"), kernels=True),
    Op("fused_glu", _on("cuda", since="0.20.2"), kernels=True, min_capability=8),
    Op(
        "evoformer_attn",
        _on("cuda", since="0.19.9"),
        kernels=True,
        min_capability=7,
        build_requirements=("nvidia-cutlass>=4.2,<5",),
        earlier_releases="that release is not known to build without a GPU and a CUTLASS checkout",
    ),
    Op("cutlass_ops", _on("cuda"), kernels=True, refused=_NEEDS_DSKERNELS),
    Op("ragged_device_ops", _on("cuda"), kernels=True, refused=_NEEDS_DSKERNELS),
    Op("sparse_attn", {}, refused="it needs torch 1 and Triton 1.0"),
    Op("deepspeed_ccl_comm", _on("cpu"), "CCL_COMM", refused="it needs oneCCL, which the build lacks"),
    Op("deepspeed_not_implemented", {}, refused="it is a placeholder with no source"),
    Op("flash_attn", {}, refused=_XPU_ONLY),
    Op("pack_bits", {}, refused=_XPU_ONLY),
)

OPS = {op.name: op for op in _TABLE}
DEFAULT_OPS = tuple(op for op in _TABLE if op.default)


def available_ops(accelerator: str, deepspeed: Version | None) -> list[Op]:
    return [op for op in _TABLE if op.exists(accelerator, deepspeed) and not op.refused]


def implied_ops(accelerator: str) -> list[Op]:
    return [op for op in _TABLE if accelerator in op.always_on]


def optimizer_op(optimizer: str, *, offloaded: bool, reflow: bool = False) -> Op | None:
    """Return the op behind a config's `optimizer.type`, if it has one."""
    family = [op for op in _TABLE if optimizer.lower() in map(str.lower, op.optimizers)]
    if offloaded:
        # LAMB has no op for the CPU, and keeps its own.
        return max(family, key=lambda op: (op.offloads, op.reflow == reflow), default=None)
    return next((op for op in family if not op.offloads), None)


def _squash(name: str) -> str:
    return name.lower().removeprefix("ds_build_").replace("_", "").replace("-", "").removeprefix("deepspeed")


_BY_SPELLING = {_squash(spelling): op for op in _TABLE for spelling in (op.name, op.variable)}


def find_op(typed: str) -> Op:
    """Accept `fused_adam`, `FusedAdam`, `DeepSpeedFusedAdam`, `FUSED_ADAM` and `DS_BUILD_FUSED_ADAM` alike."""
    if op := _BY_SPELLING.get(_squash(typed.strip())):
        return op
    raise InvalidValue(f"There is no op {typed!r}.", suggest(typed, OPS))


def with_companions(ops: Iterable[Op], accelerator: str, deepspeed: Version | None) -> tuple[Op, ...]:
    wanted = list(ops)
    companions = [OPS[op.companion] for op in wanted if op.companion and deepspeed]
    return tuple(dict.fromkeys(wanted + [op for op in companions if op.exists(accelerator, deepspeed)]))


def why_not_on(platform: Platform, op: Op, deepspeed: Version | None) -> InvalidValue | None:
    first = platform.ops_since.get(op.name)
    if not (first and deepspeed and deepspeed < Version(first)):
        return None
    message = f"DeepSpeed {deepspeed} cannot compile {op.name} for {platform.title}."
    return InvalidValue(message, f"Use DeepSpeed {first} or later.", key="deepspeed")


def why_unavailable(op: Op, accelerator: str, deepspeed: Version | None) -> InvalidValue | None:
    if op.refused:
        message, hint = f"{op.name} cannot be built, because {op.refused}.", "Remove it."
    elif accelerator not in op.since:
        available = [other.name for other in available_ops(accelerator, deepspeed)]
        message = f"{op.name} cannot be precompiled for {accelerator}."
        hint = f"Remove it. The ops for {accelerator} are: {', '.join(available)}."
    elif not op.exists(accelerator, deepspeed):
        message = f"DeepSpeed {deepspeed} has no {op.name} for {accelerator}."
        if op.earlier_releases:
            message = f"{op.name} cannot be built with DeepSpeed {deepspeed}, because {op.earlier_releases}."
        hint = f"Use DeepSpeed {op.since[accelerator]} or later, or remove the op."
    else:
        return None
    return InvalidValue(message, hint, key="ops", value=op.name)
