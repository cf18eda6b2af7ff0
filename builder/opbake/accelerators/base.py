"""What opbake asks of an accelerator. The defaults describe one with no device code."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from types import MappingProxyType

from opbake.errors import Mistake
from opbake.target import DEFAULT_INDEX, Target

# Under SELinux, Podman's label for containers may not open devices.
NO_SELINUX_LABEL = "--security-opt=label=disable"
# What a rootless container sees in place of a group of the host's.
_UNMAPPED_GROUP = 65534


class Fit(IntEnum):
    """How well some device code serves a card."""

    NONE = 0
    COMPILED_BY_DRIVER = 1
    NATIVE = 2


class Accelerator:
    name: str
    aliases: tuple[str, ...] = ()
    deepspeed_name: str
    """The value of `DS_ACCELERATOR`, which is also torch's name for the device."""
    matrix_keys: tuple[str, ...] = ()
    """Those of the accelerator-specific matrix keys that apply here."""
    torch_toolkit: str = ""
    """The attribute of `torch.version` that holds the toolkit's version. Empty where there is no device code."""
    default_archs: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ("base",)
    implied_ops: tuple[str, ...] = ()
    """Ops that every distributed run loads."""
    vendor_kernels: Mapping[str, str] = MappingProxyType({})
    """Ops that are Python over a kernel of the vendor's, with that kernel's name."""
    base_brings_torch = False
    bundled_libraries: tuple[str, ...] = ()
    """Patterns for libraries that torch's wheel brings, and a base therefore must not."""
    runtime_packages: tuple[str, ...] = ()
    deepspeed_requires: tuple[str, ...] = ()
    accelerate_caveats: Mapping[str, str] = MappingProxyType({})
    """What else a run under Accelerate needs here, by the op that its config asks for."""
    device_files = ""
    """A pattern, from the root, that matches one file for each card."""
    kernel_module = ""
    device_nodes: tuple[str, ...] = ()
    """Patterns that all match where a card can be used. Empty if the CPU is the device."""
    hand_over_needs = ""
    """What a machine must have before an engine can give its cards to a container."""
    collectives = "gloo"
    """The backend of `torch.distributed`."""
    torch_plugins: tuple[str, ...] = ()
    """The modules whose import adds the device and its collectives to torch."""
    monitors: tuple[tuple[str, ...], ...] = ()
    """The vendor's commands that show the state of the cards."""
    log_variable = ""
    """The variable that tells the vendor's libraries where to write their logs."""
    log_files: tuple[str, ...] = ()

    def is_shown_by(self, marks: Collection[str]) -> bool:
        """Whether a torch with these toolkits and vendor packages is meant for this accelerator."""
        return self.torch_toolkit in marks

    def default_toolkit(self, torch: str) -> str:
        return ""

    def default_torch_index(self, torch: str, toolkit: str) -> str:
        return DEFAULT_INDEX

    def default_toolchain(self, toolkit: str, build_base: str) -> str:
        return "base"

    def toolchain_wheels(self, target: Target) -> tuple[str, ...]:
        return ()

    def parse_arch(self, typed: str) -> str:
        raise Mistake(f"{self.name} has no archs to choose.", f"Remove {typed!r}.")

    def mistakes(self, target: Target) -> Iterator[Mistake]:
        yield from ()

    def oldest_driver(self, toolkit: str) -> int:
        """The major version of the first driver that serves a toolkit, or 0 if there is no such rule."""
        return 0

    def run_flags(self, engine: str) -> tuple[str, ...]:
        """What `ENGINE run` needs to hand the device to a container."""
        return ()

    def hand_overs(self, engine: str) -> tuple[tuple[str, ...], ...]:
        """Each documented way to do that, in the order to try them, before any group is added."""
        return (self.run_flags(engine),)

    def group_flags(self, engine: str, groups: Collection[int]) -> tuple[str, ...]:
        """What admits a container's user to device nodes that have these groups inside it."""
        if engine == "podman" and _UNMAPPED_GROUP in groups:
            return ("--group-add=keep-groups",)
        return tuple(f"--group-add={group}" for group in sorted(groups))

    def refusal_of_driver(self, complaint: str) -> str:
        """The part of an engine's complaint, if any, in which the vendor's runtime finds the driver too old."""
        return ""

    def driver_mismatch(self, driver: str, toolkit: str) -> str:
        """Why a driver does not suit an image's toolkit. Empty if it does, or if no rule tells."""
        major, oldest = driver.split(".")[0], self.oldest_driver(toolkit)
        if major.isdecimal() and int(major) < oldest:
            return f"{self.name} {toolkit} needs driver {oldest} or later, and the machine has {driver}"
        return ""

    def card_arch(self, capability: str, gfx: str) -> str:
        """A card's arch, from what torch says of it."""
        return ""

    def device_code(self, library: bytes) -> list[frozenset[str]]:
        """The archs that each source file in a library was compiled for."""
        return []

    def known_code(self, names: Iterable[str]) -> list[str]:
        """Those of torch's arch names that are this accelerator's."""
        return []

    def fit(self, arch: str, code: Collection[str]) -> Fit:
        return Fit.NONE

    def lacks_exactly(self, arch: str, code: Collection[str]) -> bool:
        """Whether a build that was asked for `arch` left part of it out."""
        return arch not in code
