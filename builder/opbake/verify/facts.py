"""What the probe found. It comes from an image, so it is checked like any other input."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from opbake.guest.probe.isolation import FACT_MARK
from opbake.verify.binaries import Binary

MAX_DETAIL_CHARACTERS = 1000
MAX_VALUES = 100_000
# What follows the last line break was cut off.
_FACT_LINE = re.compile(b"^" + re.escape(FACT_MARK.encode()) + b"(.*)\n", re.MULTILINE)

Precision = Literal["fp32", "fp16", "bf16"]
T = TypeVar("T")
F = TypeVar("F", bound="Fact")


class Fact(BaseModel):
    model_config = ConfigDict(frozen=True)


class Answer(Fact, Generic[T]):
    status: Literal["ok", "skip", "error", "crash", "hang"] = "skip"
    detail: Annotated[str, AfterValidator(lambda text: text[:MAX_DETAIL_CHARACTERS])] = "the probe did not get this far"
    value: T | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def broke(self) -> bool:
        return self.status not in ("ok", "skip")

    @property
    def tried_jit(self) -> bool:
        return self.detail.startswith("JitAttempted")

    @property
    def was_denied(self) -> bool:
        """More privileges might cure it."""
        return bool(re.search("Permission|Read-only file system|getpwuid|no locator available", self.detail))

    def __str__(self) -> str:
        return {"crash": "it crashed with ", "hang": "it hung, with "}.get(self.status, "") + self.detail


class Library(Fact):
    path: str
    parts: list[tuple[str, str]] | None = None
    """None if the file is missing."""

    @cached_property
    def binary(self) -> Binary:
        return Binary.of(self.parts or ())


class Module(Fact):
    path: str
    names: list[str]


class OpFacts(Fact):
    library: Answer[Library] = Answer()
    loaded: Answer[Module] = Answer()
    computed: Answer[float] = Answer()
    cpuinfo_fails: bool = False
    would_hang: bool = False
    jit_lacks: Answer[list[str]] = Answer()
    vendor: dict[str, Answer[bool]] = {}


class Machine(Fact):
    python: str = ""
    python_version: str = ""
    python_full_version: str = ""
    processor: str = ""
    """What `uname -m` prints."""
    cpu_flags: frozenset[str] = frozenset()
    settings: dict[str, str] = {}


class Torch(Fact):
    version: str
    toolkits: dict[str, str]
    rocm_release: str = ""


class Record(Fact):
    """What DeepSpeed's setup.py wrote down about its build."""

    version: str = ""
    git_hash: str = ""
    installed_ops: dict[str, bool] = {}
    accelerator_name: str = ""
    torch_info: dict[str, Any] = {}


class Triton(Fact):
    routed: Answer[list[str]] = Answer()
    """The ops of torch that its dispatcher sends to Triton."""
    built: Answer[None] = Answer()


class Distribution(Fact):
    version: str
    requires: str
    """One on each line."""
    inherited: bool
    """It came with the base, at this version."""


class NativeLibrary(Fact):
    path: str
    module: str
    """Empty unless it is an extension module."""
    missing: list[str]
    has_device_code: bool
    processor: int = 0
    """As ELF numbers it."""


class Examined(Fact):
    imports: dict[str, Answer[str]]
    compiled_errors: dict[str, str]
    libraries: list[NativeLibrary]


class Packages(Fact):
    installed: dict[str, Distribution]
    examined: dict[str, Examined]
    left_out: int


class Frameworks(Fact):
    versions: dict[str, str] = {}
    steps: dict[str, bool] = {}
    """Those that were begun, in order."""
    result: Answer[None] = Answer()


class RdmaLibrary(Fact):
    error: str = ""
    required: int = 0
    """How many of its symbols NCCL or RCCL cannot do without."""
    missing: list[str] = []
    missing_optional: list[str] = []


class Rdma(Fact):
    collectives: str
    """The path of NCCL or RCCL. Empty if the image has neither."""
    libraries: dict[str, RdmaLibrary]
    providers: dict[str, str]
    """The error in loading each, which is empty if it loads."""


class Facts(Fact):
    machine: Machine = Machine()
    torch: Torch | None = None
    torch_archs: list[str] = []
    record: Record | None = None
    bridges: list[str] = []
    """The vendors' packages that add a device to torch."""
    session: Answer[None] = Answer()
    imported: Answer[None] = Answer()
    imported_with_device: Answer[None] = Answer()
    deviceless_import_error: str = ""
    triton_can_compile: bool | None = None
    """Known only if the import reached Triton's driver."""
    ops: dict[str, OpFacts] = {}
    deepspeed_folder: str = ""
    triton: Triton | None = None
    packages: Answer[Packages] = Answer()
    frameworks: Frameworks = Frameworks()
    configs: dict[int, Answer[None]] = {}
    loaded_modules: frozenset[str] = frozenset()
    """The top-level modules that are there once torch and DeepSpeed have been imported."""
    launchers: Answer[dict[str, Answer[None]]] = Answer()
    rdma: Answer[Rdma] | None = None

    @classmethod
    def parse(cls, output: bytes, ending: str) -> "Facts":
        """Read the probe's output. `ending` says what became of a probe that stopped before its last fact."""
        return parse_facts(cls, output, "session", ending)

    @property
    def import_failure(self) -> str:
        return next((str(answer) for answer in (self.session, self.imported) if answer.broke), "")

    @property
    def examined(self) -> dict[str, Examined]:
        return self.packages.value.examined if self.packages.value else {}

    def hanging_ops(self) -> frozenset[str]:
        return frozenset(name for name, op in self.ops.items() if op.would_hang)

    def failures(self) -> dict[str, str]:
        """List what broke, by subject. JIT is left out, as no privilege cures it."""
        outcomes: dict[str, Answer[Any]] = {
            "starting Python and torch": self.session,
            "importing DeepSpeed": self.imported,
            "importing DeepSpeed with a GPU": self.imported_with_device,
        }
        if self.frameworks.result.was_denied:
            outcomes["the training frameworks"] = self.frameworks.result
        for name, op in self.ops.items():
            outcomes |= {f"loading {name}": op.loaded, f"running {name}": op.computed}
            outcomes |= {f"the vendor's bridge with {mode}": answer for mode, answer in op.vendor.items()}
        launchers = self.launchers.value or {}
        outcomes |= {f"running {name}": answer for name, answer in launchers.items() if answer.was_denied}
        for package in self.examined.values():
            outcomes |= {f"importing {name}": answer for name, answer in package.imports.items() if answer.was_denied}
        return {subject: str(answer) for subject, answer in outcomes.items() if answer.broke and not answer.tried_jit}


class Nodes(Fact):
    present: bool = False
    closed: list[str] = []
    """The device's files that this user may not open."""
    groups: Annotated[list[Annotated[int, Field(ge=0, lt=1 << 31)]], Field(max_length=16)] = []
    """The groups that own those."""


class Card(Fact):
    name: str
    major: Annotated[int, Field(ge=0, le=99)] = 0
    minor: Annotated[int, Field(ge=0, le=9)] = 0
    gfx: Annotated[str, Field(alias="gcnArchName")] = ""


class DeviceFacts(Fact):
    refusal: str = ""
    """Why the vendor's runtime would not start the image."""
    nodes: Nodes = Nodes()
    driver: str = ""
    count: int | None = None
    cards: Answer[list[Card]] = Answer()
    computed: dict[str, Answer[dict[Precision, float]]] = {}
    layers: dict[str, Answer[dict[Precision, dict[str, float]]]] = {}
    """For each compared package, the error of its output and of each gradient, as a multiple of torch's own."""
    frameworks: Frameworks | None = None
    ending: Answer[Any] = Answer()
    """Stands for each answer that is missing."""

    @classmethod
    def parse(cls, output: bytes, ending: str) -> "DeviceFacts":
        facts = parse_facts(cls, output, "ending", ending)
        return facts.model_copy(update={"cards": facts.ending}) if facts.cards.status == "skip" else facts


def parse_facts(kind: type[F], output: bytes, unfinished: str, ending: str) -> F:
    tree: dict[str, Any] = {unfinished: {"status": "error", "detail": f"the probe did not finish: {ending}"}}
    try:
        for *path, key, value in told_facts(output):
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[key] = value
        return kind.model_validate(tree)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return kind.model_validate({unfinished: {"status": "error", "detail": "the probe's answer is malformed"}})


def told_facts(output: bytes) -> Iterator[Any]:
    """Parse each fact. Its values are counted first, as parsed JSON takes some 30 times the room of its text."""
    room = MAX_VALUES
    for line in _FACT_LINE.finditer(output):
        room -= 1 + sum(output.count(mark, *line.span(1)) for mark in (b",", b"[", b"{"))
        if room < 0:
            raise ValueError("too many values")
        yield json.loads(line[1])
