import re
from collections.abc import Collection, Iterable, Iterator

from packaging.version import Version

from opbake.guest.toolkits.rocm import wavefront_size
from opbake.model.accelerators.base import NO_SELINUX_LABEL, Accelerator, Fit
from opbake.model.errors import InvalidValue
from opbake.model.platforms import Platform
from opbake.model.stack import FROM_BASE, Stack
from opbake.model.text import suggest
from opbake.model.versions import major_minor

# fmt: off
_PROCESSORS = (
    "gfx900", "gfx906", "gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950",
    "gfx1010", "gfx1011", "gfx1012", "gfx1030", "gfx1031", "gfx1032", "gfx1034", "gfx1035", "gfx1036",
    "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
    "gfx1200", "gfx1201", "gfx1250",
)
# fmt: on
_DEVICES = ("--device=/dev/kfd", "--device=/dev/dri")
# Its torch is AMD's own build, which no index serves.
_AMD_TORCH_IMAGE = re.compile(r"/rocm/pytorch([:@]|$)")
_FIRST_SDK_WHEELS = Version("7.14")
_AMD_INDEX = "https://stable.repo.amd.com/rocm/whl-next"
_AMD_INDEX_BEFORE_10 = "https://repo.amd.com/rocm/whl-multi-arch"
_FEATURE = re.compile(r"(xnack|sramecc)[+-]")
# The processors that run code for each of LLVM's generic targets.
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx94[0-2]|gfx950",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120[01]",
}


def _has_sdk_wheels(toolkit: str) -> bool:
    return bool(toolkit) and Version(toolkit) >= _FIRST_SDK_WHEELS


class Rocm(Accelerator):
    name = "rocm"
    aliases = ("hip", "amd")
    deepspeed_name = "cuda"
    matrix_keys = ("rocm", "archs")
    torch_toolkit = "hip"
    arch_variable = "PYTORCH_ROCM_ARCH"
    default_archs = ("gfx90a", "gfx942")
    bundled_libraries = ("opt/rocm*/lib/libamdhip64.so*",)
    toolchains = ("base", "wheels")
    build_gigabytes = 60
    device_files = "sys/bus/pci/drivers/amdgpu/*:*"
    kernel_module = "amdgpu"
    device_nodes = ("/dev/kfd", "/dev/dri/renderD*")
    device_prerequisites = "the amdgpu driver, which provides /dev/kfd and /dev/dri"
    # Not --rocm: it would put the host's ROCm libraries beside those that torch's wheel brings.
    cache_folders = (("MIOPEN_USER_DB_PATH", "miopen"), ("MIOPEN_CUSTOM_CACHE_DIR", "miopen"))
    collectives = "nccl"
    monitors = (("amd-smi", "metric"), ("rocm-smi",))

    def default_torch_index(self, torch: str, toolkit: str, base: str, platform: Platform) -> str:
        if _AMD_TORCH_IMAGE.search(base):
            return FROM_BASE
        # The one channel that is named after a patch release.
        return "rocm6.2.4" if toolkit == "6.2.4" else f"rocm{major_minor(toolkit)}"

    def default_toolchain(self, toolkit: str, build_base: str) -> str:
        return "wheels" if not build_base and _has_sdk_wheels(toolkit) else "base"

    def toolchain_wheels(self, stack: Stack) -> tuple[str, ...]:
        if stack.toolchain != "wheels":
            return ()
        # torch pins ROCm's libraries, so naming both leaves the resolver only the SDK that torch was built with.
        return ("torch", f"rocm[devel,libraries]=={major_minor(stack.toolkit)}.*")

    def toolkit_index(self, stack: Stack) -> str:
        if stack.toolchain != "wheels":
            return ""
        return _AMD_INDEX if Version(stack.toolkit).major >= 10 else _AMD_INDEX_BEFORE_10

    def runtime_packages(self, stack: Stack) -> tuple[str, ...]:
        # The SDK's wheels link libquadmath, and open libnuma by the name that only its development package has.
        for_sdk = ("apt:libquadmath0", "dnf:libquadmath", "apt:libnuma-dev", "dnf:numactl-devel")
        return (
            "apt:libatomic1",
            "dnf:libatomic",
            "apt:libdrm-common",
            # MIOpen compiles kernels at run time, and they include the C++ standard library's headers.
            "apt:" + "|".join(f"libstdc++-{release}-dev" for release in range(15, 9, -1)),
            "dnf:libstdc++-devel",
            *(for_sdk if _has_sdk_wheels(stack.toolkit) else ()),
        )

    def parse_arch(self, typed: str) -> str:
        processor, *features = typed.strip().lower().split(":")
        if processor not in _PROCESSORS or not all(map(_FEATURE.fullmatch, features)):
            raise InvalidValue(f"{typed!r} is not an AMD GPU arch.", suggest(processor, _PROCESSORS))
        return ":".join([processor, *sorted(features)])

    def invalid_values(self, stack: Stack) -> Iterator[InvalidValue]:
        if not stack.toolkit:
            yield InvalidValue("The ROCm version is missing.", 'Add it, as in rocm: "7.2".', key="rocm")
        elif stack.toolchain == "wheels" and not _has_sdk_wheels(stack.toolkit):
            hint = "Use toolchain: base, with a build_base that has the toolkit."
            yield InvalidValue(f"AMD has no toolchain wheels for ROCm {stack.toolkit}.", hint, key="toolchain")
        sensitive = [op.name for op in stack.ops if op.uses_wavefront_size]
        if sensitive and len({wavefront_size(arch) for arch in stack.archs}) > 1:
            yield InvalidValue(
                f"{', '.join(sensitive)} can be compiled for one wavefront size only, "
                "and gfx9 cards have 64 lanes where gfx10 and later have 32.",
                "Make one target for the gfx9 archs and another for the rest.",
                key="archs",
            )

    def run_flags(self, engine: str) -> tuple[str, ...]:
        # The render group has another id on each host, so Docker is given the device's own.
        group = "keep-groups" if engine == "podman" else "$(stat -c %g /dev/kfd)"
        return (*self.device_flag_choices(engine)[0], f"--group-add={group}")

    def device_flag_choices(self, engine: str) -> tuple[tuple[str, ...], ...]:
        return ((*_DEVICES, NO_SELINUX_LABEL) if engine == "podman" else _DEVICES,)

    def card_arch(self, capability: str, gfx: str) -> str:
        return gfx

    def known_code(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith("gfx")]

    def fit(self, arch: str, code: Collection[str]) -> Fit:
        processor, *features = arch.split(":")
        for built_for, *needs in (name.split(":") for name in code):
            # Code with no setting for a feature runs either way, and so may a card named with none.
            contradicted = any(need[:-1] == has[:-1] and need != has for need in needs for has in features)
            if re.fullmatch(_GENERIC.get(built_for, re.escape(built_for)), processor) and not contradicted:
                return Fit.NATIVE
        return Fit.NONE
