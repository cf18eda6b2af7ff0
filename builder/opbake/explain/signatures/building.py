"""pip, setup.py, the container engine and the builds that they run."""

import json

from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import IN_A_WARNING

_JSON_STRING = r'(?:[^"\\\n]|\\.){0,1500}'


def _from_json(escaped: str) -> str:
    try:
        return str(json.loads(f'"{escaped}"'))
    except ValueError:
        return escaped


SIGNATURES = (
    Signature(
        "build-refused",
        Kind.CAUSE,
        (f'[opbake:error] {{"code": "{{...}}", "message": "{{why:{_JSON_STRING}}}", "fix": "{{fix:{_JSON_STRING}}}"',),
        "{why}",
        "{fix}",
        decode=_from_json,
    ),
    Signature(
        "build-isolation",
        Kind.CAUSE,
        ("Unable to pre-compile ops without torch installed",),
        "setup.py cannot import torch: it is not installed, or pip's isolated build environment hides it.",
        "Install torch, setuptools and wheel first, then build with `--no-build-isolation`.",
    ),
    Signature(
        "isolated-module-missing",
        Kind.CAUSE,
        ("Error: No module named '{module:torch|packaging|numpy|psutil|cpuinfo|setuptools|wheel|ninja}'",),
        "The package's build imports `{module}`, which is not installed or is hidden by build isolation.",
        "Install it first, then build with `--no-build-isolation`.",
        only_after=r"(?:pip-build-env|build_meta|setup\.py|builds-v\d|build wheel|egg_info).*",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "op-incompatible",
        Kind.CAUSE,
        (
            r"Unable to pre-compile {op:(?!ops\b)[a-z_]+}",
            "Unable to JIT load the {op} op due to it not being compatible",
        ),
        "DeepSpeed finds `{op}` incompatible with this machine or this torch.",
        "The `[WARNING]` lines that name the op say what it lacks. Supply that, or build only the ops that "
        "`opbake ops CONFIG` lists in place of `DS_BUILD_OPS=1`.",
        catch_all=True,
    ),
    Signature(
        "package-unavailable",
        Kind.SYMPTOM,
        (
            "Could not find a version that satisfies the requirement",
            "No matching distribution found for",
            "No solution found when resolving",
            "ResolutionImpossible: for help visit",
            "E: Unable to locate package",
            "Error: Unable to find a match",
        ),
        "The installer found no packages that meet the request.",
        "Check the name and version, that it exists for this Python and platform, and that the right index is "
        "asked: torch's CUDA and ROCm builds have their own.",
    ),
    Signature(
        "index-unreachable",
        Kind.WARNING,
        (
            "certificate verify failed",
            "invalid peer certificate",
            "Temporary failure {:in name resolution|resolving}",
            "Could not resolve host",
            "after connection broken by",
        ),
        "The package index could not be reached, or its certificate is not trusted.",
        "Check the network and the proxy variables. Behind an inspecting proxy, set PIP_CERT or SSL_CERT_FILE.",
        explains=("package-unavailable", "download-failed"),
    ),
    Signature(
        "download-failed",
        Kind.SYMPTOM,
        ("error: Failed to {:fetch|download}", "E: Failed to fetch", "error: Request failed after"),
        "A download failed.",
        "Fetch that address from the same machine with `curl -v`, to tell a proxy, a certificate and a missing file "
        "apart.",
    ),
    Signature(
        "disk-full",
        Kind.CAUSE,
        ("No space left on device", "no space left on device", "Disk quota exceeded"),
        "A file system is full, or its quota is used up.",
        "Find it with `df -h` and `df -i`, and free space; look at TMPDIR, `/dev/shm` and the engine's store too.",
    ),
    Signature(
        "compile-error",
        Kind.SYMPTOM,
        (": error: ", ": fatal error: ", r": error {:C\d+|#[\w-]+}: ", ": internal compiler error: "),
        "The compiler rejected the source.",
        "Start from this first error. Inside torch's or CUDA's headers it usually means that the package, torch and "
        "the toolkit are from different times: try the versions that the package was released with.",
        explains=("build-failed", "jit-library-missing"),
        catch_all=True,
        only_after=r"\.(?:c|cc|cpp|cu|cuh|h|hpp|hip|inl)(?::\d+:\d+|:\d+|\(\d+\))",
        # DeepSpeed and setuptools compile small programs to learn what a machine has.
        unless_after=r"(?:\b(?:conf)?test\.c|flagcheck\.cpp):[\d:]*",
    ),
    Signature(
        "link-error",
        Kind.ERROR,
        (": undefined reference to `",),
        "The linker found no definition of a symbol.",
        "Find the library that should define it, and check that it is on the link line and from the same toolchain. "
        "Conda's `compiler_compat/ld` often cannot link the system's libraries.",
        explains=("build-failed", "jit-library-missing"),
        unless_after=r"libcufile\.so[.\d]*|\btest\.c:\(\S+\)",
    ),
    Signature(
        "build-failed",
        Kind.SYMPTOM,
        (
            "ninja: build stopped",
            "nvcc fatal : ",
            "Command '['ninja', {...}returned non-zero exit status",
            "Error building extension '",
            "Error compiling objects for extension",
            "error: command '{...}' failed with exit",
        ),
        "A compiler or linker failed, and its own message is not here.",
        "Get the output of the process that compiled: with several ranks only one does, and pip needs `-v`. "
        "`opbake verify --python PATH --op NAME` says what a JIT build lacks.",
        explains=("jit-library-missing",),
    ),
    Signature(
        "install-failed",
        Kind.EXIT,
        (
            "error: subprocess-exited-with-error",
            "error: metadata-generation-failed",
            "Failed building wheel for",
            "Failed to build installable wheels",
            "The build backend returned an error",
        ),
        "A package's build failed.",
        "Run the installer again with `-v`, to get the build's own output.",
    ),
    Signature(
        "image-build-failed",
        Kind.EXIT,
        ("failed to solve: ", "did not complete successfully: exit code", "Error: building at STEP", "[opbake:failed]"),
        "A step of the image build failed.",
        "Read that step's last lines. Docker shows them all with `--progress=plain`.",
    ),
)
