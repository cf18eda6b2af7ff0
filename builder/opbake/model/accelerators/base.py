"""What opbake asks of an accelerator. The defaults describe one with no device code."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum

from opbake.model.errors import InvalidValue
from opbake.model.ops import Op
from opbake.model.platforms import Platform
from opbake.model.stack import DEFAULT_INDEX, Stack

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
    arch_variable = ""
    """Where torch's extension builder reads the archs from."""
    default_archs: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ("base",)
    build_gigabytes = 20
    """Free disk for a first build. An engine holds the largest layer twice more while it commits it."""
    bundled_libraries: tuple[str, ...] = ()
    """Patterns for libraries that torch's wheel brings, and a base therefore must not."""
    deepspeed_requires: tuple[str, ...] = ()
    accelerate_offload_caveat = ""
    """What else a run under Accelerate needs here before it can offload the optimizer."""
    device_files = ""
    """A pattern, from the root, that matches one file for each card."""
    kernel_module = ""
    device_nodes: tuple[str, ...] = ()
    """Patterns that all match where a card can be used. Empty if the CPU is the device."""
    device_prerequisites = ""
    """What a machine must have before an engine can give its cards to a container."""
    collectives = "gloo"
    """The backend of `torch.distributed`."""
    torch_plugins: tuple[str, ...] = ()
    """The modules whose import adds the device and its collectives to torch."""
    monitors: tuple[tuple[str, ...], ...] = ()
    """The vendor's commands that show the state of the cards."""
    apptainer_flags: tuple[str, ...] = ()
    """What makes Apptainer bring the driver's libraries. It always shares the host's devices."""
    cache_folders: tuple[tuple[str, str], ...] = ()
    """Each variable that tells the vendor's libraries where to write, with a folder in the user's cache."""
    modules_variable = ""
    """The variable that must list the cards' ids when a run uses only some of a machine's cards."""
    module_id_file = ""
    """The file that holds a card's id. `{}` stands for the name of its device node."""
    log_variable = ""
    """The variable that tells the vendor's libraries where to write their logs."""
    log_files: tuple[str, ...] = ()

    def matches_torch(self, marks: Collection[str]) -> bool:
        """Tell whether a torch with these toolkits and vendor packages is meant for this accelerator."""
        return self.torch_toolkit in marks

    def default_toolkit(self, torch: str) -> str:
        return ""

    def default_torch_index(self, torch: str, toolkit: str, base: str, platform: Platform) -> str:
        return DEFAULT_INDEX

    def default_toolchain(self, toolkit: str, build_base: str) -> str:
        return "base"

    def toolchain_wheels(self, stack: Stack) -> tuple[str, ...]:
        return ()

    def runtime_packages(self, stack: Stack) -> tuple[str, ...]:
        return ()

    def toolkit_index(self, stack: Stack) -> str:
        """Return the vendor's own package index, if the toolchain's wheels come from there."""
        return ""

    def parse_arch(self, typed: str) -> str:
        raise InvalidValue(f"{self.name} has no archs to choose.", f"Remove {typed!r}.")

    def invalid_values(self, stack: Stack) -> Iterator[InvalidValue]:
        yield from ()

    def suitable_ops(self, stack: Stack, ops: Iterable[Op]) -> list[Op]:
        """List the ops that can be built for this stack's archs."""
        return [op for op in ops if not any(self.invalid_values(replace(stack, ops=(op,))))]

    def archs_below(self, stack: Stack, capability: int) -> list[str]:
        """List the stack's archs that are older than a major compute capability."""
        return []

    def oldest_driver(self, toolkit: str) -> int:
        """Return the major version of the first driver that serves a toolkit, or 0 if there is no such rule."""
        return 0

    def run_flags(self, engine: str) -> tuple[str, ...]:
        """Return what `ENGINE run` needs to hand the device to a container."""
        return ()

    def device_flag_choices(self, engine: str) -> tuple[tuple[str, ...], ...]:
        """List each documented way to do that, in the order to try them, before any group is added."""
        return (self.run_flags(engine),)

    def group_flags(self, engine: str, groups: Collection[int]) -> tuple[str, ...]:
        """Return the flags that admit a container's user to device nodes that have these groups inside it."""
        if engine == "podman" and _UNMAPPED_GROUP in groups:
            return ("--group-add=keep-groups",)
        return tuple(f"--group-add={group}" for group in sorted(groups))

    def driver_error(self, error_line: str) -> str:
        """Return the part of an engine's error, if any, in which the vendor's runtime finds the driver too old."""
        return ""

    def driver_mismatch(self, driver: str, toolkit: str) -> str:
        """Say why a driver does not suit an image's toolkit. Say nothing if it does, or if no rule tells."""
        major, oldest = driver.split(".")[0], self.oldest_driver(toolkit)
        if major.isdecimal() and int(major) < oldest:
            return f"{self.name} {toolkit} needs driver {oldest} or later, and the machine has {driver}"
        return ""

    def card_arch(self, capability: str, gfx: str) -> str:
        """Name a card's arch, from what torch says of it."""
        return ""

    def known_code(self, names: Iterable[str]) -> list[str]:
        """List those of torch's arch names that are this accelerator's."""
        return []

    def fit(self, arch: str, code: Collection[str]) -> Fit:
        return Fit.NONE

    def lacks_exactly(self, arch: str, code: Collection[str]) -> bool:
        """Tell whether a build that was asked for `arch` left part of it out."""
        return arch not in code

    def unasked_code(self, archs: Collection[str], code: Collection[str]) -> list[str]:
        """List what a build that was asked for `archs` added to them."""
        return sorted(set(code) - set(archs))
