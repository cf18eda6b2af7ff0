import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from opbake.model.accelerators.base import NO_SELINUX_LABEL, Accelerator, Fit
from opbake.model.errors import InvalidValue
from opbake.model.platforms import Platform
from opbake.model.stack import DEFAULT_INDEX, Stack
from opbake.model.versions import major_minor

# Each row holds from its version until the next row's.
_CUDA_OF_PYPI_TORCH = {"2.1": "12.1", "2.5": "12.4", "2.7": "12.6", "2.8": "12.8", "2.11": "13.0"}
_FIRST_TORCH_FOR_CUDA = {"11.8": "2.1", "12.4": "2.4", "12.6": "2.6", "12.8": "2.7", "13.0": "2.9"}
_NVCC_ARCHS = {
    "11.8": "5.0 5.2 6.0 6.1 7.0 7.5 8.0 8.6 8.7 8.9 9.0",
    "12.8": "5.0 5.2 6.0 6.1 7.0 7.5 8.0 8.6 8.7 8.9 9.0 10.0 10.1 12.0",
    "12.9": "5.0 5.2 6.0 6.1 7.0 7.5 8.0 8.6 8.7 8.9 9.0 10.0 10.1 10.3 12.0 12.1",
    "13.0": "7.5 8.0 8.6 8.7 8.8 8.9 9.0 10.0 10.3 11.0 12.0 12.1",
}
_OLDEST_DRIVER = {"11.0": "450", "12.0": "525", "13.0": "580"}
_BY_CDI = "--device=nvidia.com/gpu=all"
_FIRST_NVCC_WHEELS = Version("13.0")
_SPELLING = re.compile(r"(?:(sm|compute)[_-]?)?(\d{1,2})\.?(\d)([af]?)( ?\+ ?ptx)?", re.IGNORECASE)


def _row(table: Mapping[str, str], version: str) -> str:
    reached = [value for first, value in table.items() if Version(version) >= Version(first)]
    return reached[-1] if reached else ""


class _Arch(NamedTuple):
    major: int
    minor: int
    suffix: str
    ptx: bool

    @classmethod
    def read(cls, typed: str) -> "_Arch":
        if not (match := _SPELLING.fullmatch(typed.strip())):
            hint = 'Write a compute capability, such as "8.0", "9.0a", "9.0+PTX" or sm_90.'
            raise InvalidValue(f"{typed!r} is not a CUDA arch.", hint)
        kind, major, minor, suffix, ptx = match.groups("")
        return cls(int(major), int(minor), suffix.lower(), bool(ptx) or kind.lower() == "compute")

    @property
    def capability(self) -> str:
        return f"{self.major}.{self.minor}"

    def runs_on(self, card: "_Arch") -> bool:
        if self.suffix == "a":
            return self.capability == card.capability
        if self.ptx and not self.suffix:
            return (self.major, self.minor) <= (card.major, card.minor)
        return self.major == card.major and self.minor <= card.minor


class Cuda(Accelerator):
    name = deepspeed_name = torch_toolkit = "cuda"
    aliases = ("nvidia",)
    matrix_keys = ("cuda", "archs")
    arch_variable = "TORCH_CUDA_ARCH_LIST"
    default_archs = ("8.0", "9.0+PTX")
    toolchains = ("wheels", "base")
    deepspeed_requires = ("nvidia-ml-py",)
    device_files = "dev/nvidia[0-9]*"
    kernel_module = "nvidia"
    device_nodes = ("/dev/nvidiactl", "/dev/nvidia[0-9]*")
    device_prerequisites = "NVIDIA's driver and Container Toolkit, and for Podman `nvidia-ctk cdi generate`"
    apptainer_flags = ("--nv",)
    collectives = "nccl"
    monitors = (("nvidia-smi",), ("nvidia-smi", "--query"))

    def default_toolkit(self, torch: str) -> str:
        return _row(_CUDA_OF_PYPI_TORCH, torch)

    def default_torch_index(self, torch: str, toolkit: str, base: str, platform: Platform) -> str:
        if major_minor(toolkit) == self.default_toolkit(torch) and platform.has_cuda_on_pypi(torch):
            return DEFAULT_INDEX
        return "cu" + major_minor(toolkit).replace(".", "")

    def default_toolchain(self, toolkit: str, build_base: str) -> str:
        return "wheels" if not build_base and Version(toolkit) >= _FIRST_NVCC_WHEELS else "base"

    def toolchain_wheels(self, stack: Stack) -> tuple[str, ...]:
        if stack.toolchain != "wheels":
            return ()
        # torch pins the runtime, so naming both leaves the resolver only the toolkit that torch was built with.
        return ("torch", f"cuda-toolkit[cudart,nvcc,cccl,crt,nvvm]=={major_minor(stack.toolkit)}.*")

    def parse_arch(self, typed: str) -> str:
        arch = _Arch.read(typed)
        if arch.suffix == "f" or (arch.suffix and arch.major < 9):
            raise InvalidValue(f"DeepSpeed cannot be compiled for {typed!r}.", f'Write "{arch.capability}".')
        return f"{arch.capability}{arch.suffix}{'+PTX' if arch.ptx else ''}"

    def invalid_values(self, stack: Stack) -> Iterator[InvalidValue]:
        cuda, torch = stack.toolkit, stack.torch
        first_torch = _row(_FIRST_TORCH_FOR_CUDA, cuda)
        if not first_torch or Version(torch) < Version(first_torch):
            hint = f'Write cuda: "{self.default_toolkit(torch)}", or change torch.'
            yield InvalidValue(f"torch {torch} has no build for CUDA {cuda}.", hint, key="cuda")
            return
        yield from self._lack_of_wheel(stack)
        if stack.toolchain == "wheels" and Version(cuda) < _FIRST_NVCC_WHEELS:
            hint = "Use toolchain: base, with a build_base that has the toolkit."
            yield InvalidValue(f"NVIDIA has no nvcc wheel for CUDA {cuda}.", hint, key="toolchain")
        for arch in stack.archs:
            if reason := self._cannot_serve(arch, stack):
                yield InvalidValue(*reason, key="archs", value=arch)

    def _lack_of_wheel(self, stack: Stack) -> Iterator[InvalidValue]:
        platform = stack.platform
        if stack.base_brings_torch:
            return
        if not _row(platform.torch_archs, stack.toolkit):
            hint = f"Use CUDA {next(iter(platform.torch_archs))} or later, and a torch that has it."
            yield InvalidValue(f"torch has no {platform.title} build for CUDA {stack.toolkit}.", hint, key="cuda")
        elif stack.torch_index == DEFAULT_INDEX and not platform.has_cuda_on_pypi(stack.torch):
            hint = f"Remove torch_index, or use torch {platform.first_cuda_torch_on_pypi} or later."
            yield InvalidValue(f"PyPI's torch {stack.torch} for {platform.title} has no CUDA.", hint, key="torch_index")

    def _cannot_serve(self, name: str, stack: Stack) -> tuple[str, str] | None:
        arch, cuda = _Arch.read(name), stack.toolkit
        compilable, in_torch = _row(_NVCC_ARCHS, cuda).split(), _row(stack.platform.torch_archs, cuda).split()
        if arch.capability not in compilable:
            return f"CUDA {cuda} cannot compile for {name}.", f"It supports {', '.join(compilable)}."
        if in_torch and self.fit(name, in_torch) is Fit.NONE:
            message = f"torch {stack.torch} for CUDA {cuda} on {stack.platform.title} has no code that runs on {name}."
            return message, f"It was built for {', '.join(in_torch)}."
        for op in stack.ops:
            if arch.major < op.min_capability:
                return f"{op.name} needs {op.min_capability}.0 or later, not {name}.", "Remove the op or the arch."
        return None

    def archs_below(self, stack: Stack, capability: int) -> list[str]:
        return [arch for arch in stack.archs if _Arch.read(arch).major < capability]

    def oldest_driver(self, toolkit: str) -> int:
        return int(_row(_OLDEST_DRIVER, toolkit) or 0) if toolkit else 0

    def run_flags(self, engine: str) -> tuple[str, ...]:
        return (_BY_CDI, NO_SELINUX_LABEL) if engine == "podman" else ("--gpus=all",)

    def device_flag_choices(self, engine: str) -> tuple[tuple[str, ...], ...]:
        if engine == "podman":
            return (self.run_flags(engine),)
        # Docker 25 and later know CDI, which needs only the toolkit's base package.
        return (self.run_flags(engine), (_BY_CDI,))

    def driver_error(self, error_line: str) -> str:
        refusal = re.search(r"unsatisfied condition: cuda>=[\d.]+", error_line)
        return refusal[0] if refusal else ""

    def card_arch(self, capability: str, gfx: str) -> str:
        return capability

    def known_code(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if _SPELLING.fullmatch(name)]

    def fit(self, arch: str, code: Collection[str]) -> Fit:
        card = _Arch.read(arch)
        usable = [built for built in map(_Arch.read, code) if built.runs_on(card)]
        return max((Fit.COMPILED_BY_DRIVER if built.ptx else Fit.NATIVE for built in usable), default=Fit.NONE)

    def lacks_exactly(self, arch: str, code: Collection[str]) -> bool:
        wanted = _Arch.read(arch)
        return not {wanted, wanted._replace(ptx=False)} <= set(map(_Arch.read, code))

    def unasked_code(self, archs: Collection[str], code: Collection[str]) -> list[str]:
        """DeepSpeed 0.20 adds PTX for a requested arch by itself, which is no further arch."""
        wanted = {_Arch.read(arch)._replace(ptx=False) for arch in archs}
        return sorted(name for name in code if _Arch.read(name)._replace(ptx=False) not in wanted)
