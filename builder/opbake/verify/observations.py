"""Facts beside what was expected: all that a rule may look at."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from opbake.host.process import Finished
from opbake.model.accelerators import ACCELERATORS, Accelerator
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.ops import Op
from opbake.model.packages import UserCheck
from opbake.model.platforms import DEFAULT_PLATFORM, Baseline, Platform, known_platform
from opbake.verify.binaries import Binary
from opbake.verify.expectation import Expectation
from opbake.verify.facts import DeviceFacts, Facts, Library, OpFacts, Record
from opbake.verify.soak.measurements import SoakFacts
from opbake.verify.soak.node_facts import Node
from opbake.verify.start_facts import StartFacts


@dataclass(frozen=True)
class Evidence:
    facts: Facts
    expected: Expectation
    strict: Facts | None = None
    """The facts from the locked-down run, which may be `facts` itself. None outside a container."""
    device: DeviceFacts | None = None
    soak: SoakFacts | None = None
    nodes: tuple[Node, ...] = ()
    """Those of a soak that Slurm runs. `device` is then that of the first node with a fault."""
    libraries: Mapping[str, Binary] = field(default_factory=dict)
    """Those of the extensions, and those of other packages that have GPU code, by path."""
    user_checks: Mapping[UserCheck, Finished] = field(default_factory=dict)
    hanging_ops: frozenset[str] = frozenset()
    """Those that would hang under the engine's default seccomp profile."""
    start: StartFacts | None = None
    """None outside a container."""
    architecture: str = ""
    """The one that the image's configuration names."""
    emulated: bool = False
    why_no_device: str = ""
    why_no_soak: str = ""
    """Each is set if that was asked for and could not be done."""

    @cached_property
    def accelerator_of_torch(self) -> Accelerator:
        toolkits = self.facts.torch.toolkits if self.facts.torch else {}
        marks = {*toolkits, *self.facts.bridges}
        return next(accelerator for accelerator in ACCELERATORS.values() if accelerator.matches_torch(marks))

    @property
    def accelerator(self) -> Accelerator:
        return self.expected.accelerator or self.accelerator_of_torch

    @property
    def ops(self) -> tuple[Op, ...]:
        return self.expected.ops_on(self.accelerator, release=self.release)

    @property
    def release(self) -> Version | None:
        """The release of the image's DeepSpeed. None for a commit, which carries the number of the next release."""
        number = re.match(r"\d{1,4}(\.\d{1,4}){1,3}", self.record.version, re.ASCII)
        is_commit = self.expected.deepspeed and self.expected.deepspeed.ref
        return Version(number[0]) if number and not is_commit else None

    @property
    def toolkit(self) -> str:
        """The version that the driver must serve. Empty if neither torch nor the labels tell it."""
        of_torch = self.facts.torch.toolkits if self.facts.torch else {}
        version = of_torch.get(self.accelerator.torch_toolkit, self.expected.toolkit)
        return version if re.fullmatch(r"\d{1,4}(\.\d{1,4}){1,3}", version, re.ASCII) else ""

    @property
    def record(self) -> Record:
        return self.facts.record or Record()

    @property
    def platform(self) -> Platform:
        """That of the image's Python."""
        return known_platform(self.facts.machine.processor or self.architecture) or DEFAULT_PLATFORM

    @property
    def baseline(self) -> Baseline:
        asked = self.expected.cpu_baseline
        return asked if asked and asked.platform is self.platform else self.platform.default_baseline

    @cached_property
    def archs(self) -> tuple[str, ...]:
        """The archs to serve. Options arrive as typed, since only the image tells whose archs they are."""
        try:
            return tuple(map(self.accelerator.parse_arch, self.expected.archs))
        except InvalidValue as invalid:
            message = f"This is a {self.accelerator.name} image. {invalid.message}"
            raise BadInput("bad-option", message, invalid.hint) from invalid

    @property
    def card_archs(self) -> list[str]:
        """The archs of the cards that torch has opened."""
        cards = (self.device and self.device.cards.value) or ()
        return sorted({self.accelerator.card_arch(f"{card.major}.{card.minor}", card.gfx) for card in cards} - {""})

    def of(self, op: Op) -> OpFacts:
        return self.facts.ops.get(op.name, OpFacts())

    def uses_vendor_kernel(self, op: Op) -> bool:
        return self.accelerator.name in op.vendor_kernels

    def is_recorded(self, op: Op) -> bool:
        return self.record.installed_ops.get(op.name, False)

    def library(self, op: Op) -> Library | None:
        library = self.of(op).library.value
        return library if library and library.parts is not None else None
