"""What the host asks of each build step, and the lines by which a step reports back.

The annotations are read at run time, so they are written as Python 3.8 spells them.
"""

import functools
import hashlib
import json
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import (
    Any,
    Callable,
    Dict,
    Iterable,
    List,
    Optional,
    Tuple,
    Type,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

STAGE_MARK = "[opbake] "
ERROR_MARK = "[opbake:error] "
NOTE_MARK = "[opbake:note] "
COMPILED_MARK = "[opbake:compiled] "
PROGRESS_MARK = "[opbake:progress] "
"""It is followed by the files done and the files in all, as in `3/73`."""
FETCHED_MARK = "[opbake:fetched] "
FAILED_MARK = "[opbake:failed]"
WORKSPACE = Path("/opt/opbake")
TOOLS = WORKSPACE / "tools"
FIND_LINKS = Path("/run/find-links")
BUILT = WORKSPACE / "built"
BASE_PACKAGES = WORKSPACE / "base-packages.txt"
"""The name and version of each Python package that came with the base image."""

VENDOR_TRITON = r"(pytorch-)?triton-(rocm|xpu)|pytorch-triton"
"""The packages that install the `triton` module under another name."""

FIXED_TIME = 315619200
"""For files in layers and wheels. It is the start of 1980, as a zip cannot hold an earlier date."""

R = TypeVar("R", bound="Request")


@dataclass(frozen=True)
class Request:
    """Data that travels from the host to the guest as JSON."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls: Type[R], text: Union[str, bytes]) -> R:
        """Read this class's fields. Those that a subclass added are ignored."""
        request: R = _as_type(cls, json.loads(text))
        return request


def _as_type(kind: Any, value: Any) -> Any:
    """Restore the dataclasses and tuples that JSON turned into dicts and lists."""
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is Union:
        return _as_type(arguments[0], value)
    if origin is tuple:
        return tuple(_as_type(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _as_type(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _as_type(hint, value[name]) for name, hint in get_type_hints(kind).items()})
    return value


@dataclass(frozen=True)
class Routes:
    """Which packages come from the vendor's indexes. The patterns match whole names."""

    channel: str = ""
    """The channel of torch's index, such as `cpu`."""
    toolkit_index: str = ""
    vendor_only: str = ""
    vendor_too: str = ""
    """For these, the vendor's files compete with the public index's."""
    tied: Tuple[str, ...] = ()
    """`NAME=KEY` for each package that comes from one index alone. The key stands for its address."""

    @property
    def has_vendor(self) -> bool:
        return bool(self.channel or self.toolkit_index)


@dataclass(frozen=True)
class ToolsRequest(Request):
    """Install the programs that the other steps use."""

    requirements: Tuple[str, ...]


@dataclass(frozen=True)
class SourceRequest(Request):
    """Fetch DeepSpeed's source: a release, or a commit in git."""

    version: str
    git: str
    ref: str
    sha256: Tuple[str, ...]
    oldest: str
    into: str
    local_files: Tuple[str, ...] = ()


@dataclass(frozen=True)
class DownloadRequest(Request):
    """Fetch the source of the package that a line of a requirements file names."""

    line: str
    python: str
    into: str


@dataclass(frozen=True)
class TorchLayer:
    version: str
    """Empty in a locked part, so that a new torch leaves that layer alone."""
    from_base: bool = False
    bundled_libraries: Tuple[str, ...] = ()
    """Patterns for the libraries that torch's wheel brings, and the base must not have."""
    part: str = ""
    """Without a lock: a pattern for those of torch's requirements that this layer holds."""
    borrow: bool = False
    """Use the torch of the final image, which is mounted."""


@dataclass(frozen=True)
class InstallRequest(Request):
    """Install one layer of Python packages."""

    title: str
    packages: Tuple[str, ...] = ()
    pins: Optional[Dict[str, str]] = None
    """A requirement with its hashes for every package of the layer. None without a lock."""
    constraints: Tuple[str, ...] = ()
    options: Tuple[str, ...] = ()
    provided: Tuple[str, ...] = ()
    """The packages that other layers build, and that must not come from an index."""
    exact: Tuple[str, ...] = ()
    """The pins that replace a base's own version, even if that would do."""
    routes: Routes = Routes()
    local_files: Tuple[str, ...] = ()
    """The hashes of the mounted wheels. Without them, Podman would reuse a step whose wheels have changed."""
    torch: Optional[TorchLayer] = None
    installs_deepspeed: bool = False
    is_part: bool = False
    """Of the built wheels, install only those that `pins` names."""


@dataclass(frozen=True)
class LocalSource:
    """One of the team's own projects or archives."""

    name: str
    path: str
    env: Dict[str, str]


@dataclass(frozen=True)
class WheelsRequest(InstallRequest):
    """Build the wheels that a layer lacks. The install step reads the same request."""

    march: str = ""
    known_extensions: Tuple[str, ...] = ()
    local: Tuple[LocalSource, ...] = ()
    foreign: Tuple[str, ...] = ()
    """Without a lock: those of `packages` that belong to another build of torch."""
    build_constraints: Tuple[str, ...] = ()


@dataclass(frozen=True)
class CompiledOp:
    name: str
    variable: str
    libraries: Tuple[str, ...]
    unity: bool
    rocm_headers: Tuple[str, ...]
    host_flags: Tuple[str, ...]


@dataclass(frozen=True)
class CompileRequest(Request):
    """Compile DeepSpeed's ops."""

    accelerator: str
    ops: Tuple[CompiledOp, ...]
    toolkit: str
    toolkit_version: str
    archs: Tuple[str, ...]
    march: str
    simd: str
    workspace: str = str(WORKSPACE)
    """It holds the source, and receives the wheel."""
    toolkit_home: str = ""
    compiler_version: str = ""
    """`opbake wheel` has chosen its toolkit already, and gives these two."""


@dataclass(frozen=True)
class ExtensionBuild:
    name: str
    source: str
    compile: CompileRequest
    replace_archs: bool
    gigabytes_per_job: int
    variables: Dict[str, str]


@dataclass(frozen=True)
class ExtensionRequest(WheelsRequest):
    """Compile one package against the installed torch."""

    extension: Optional[ExtensionBuild] = None


class StepError(Exception):
    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.fields = {"code": code, "message": message, "fix": fix}


def stage(name: str) -> None:
    print(STAGE_MARK + name, flush=True)


def note(text: str) -> None:
    print(f"{NOTE_MARK}{text}\n", end="", flush=True)


def report_compile(files: int, cached: int, seconds: float) -> None:
    print(COMPILED_MARK + json.dumps({"files": files, "cached": cached, "seconds": round(seconds, 1)}), flush=True)


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(line: str) -> str:
    """Return the package that a line of a requirements file names."""
    return canonical_name(re.split(r"[^\w.-]", line)[0])


def hashes_in(lines: Iterable[str]) -> Dict[str, List[str]]:
    """Return the hashes that lines of a requirements file allow, for each package that has any."""
    return {name_in(line): line.split(" --hash=sha256:")[1:] for line in lines if " --hash=" in line}


def sha256_of(path: Path) -> str:
    status = path.stat()
    return _sha256_of(path.absolute(), status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=None)
def _sha256_of(path: Path, *unless_changed: int) -> str:
    """Hash a file once, as a torch wheel has gigabytes and several targets may share it."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def run_step(step: Callable[[R], None], kind: Type[R]) -> None:
    """Run `step` on the request file that the command line names."""
    try:
        step(kind.from_json(Path(sys.argv[1]).read_bytes()))
    except StepError as refusal:
        print(ERROR_MARK + json.dumps(refusal.fields), flush=True)
        sys.exit(1)
    except subprocess.CalledProcessError as error:
        # The tool has said why. A traceback would bury that, and might show an index's password.
        sys.exit(error.returncode)
