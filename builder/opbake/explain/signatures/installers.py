"""Installers, and the builds that they and container engines run."""

import json

from opbake.explain.signature import Kind, in_image, on_host
from opbake.explain.signatures.phrases import IN_A_WARNING

_JSON_STRING = r'(?:[^"\\\n]|\\.){0,1500}'


def _from_json(escaped: str) -> str:
    try:
        return str(json.loads(f'"{escaped}"'))
    except ValueError:
        return escaped


SIGNATURES = (
    in_image(
        "build-refused",
        (f'[opbake:error] {{"code": "{{...}}", "message": "{{why:{_JSON_STRING}}}", "fix": "{{fix:{_JSON_STRING}}}"',),
        "{why}",
        "{fix}",
        decode=_from_json,
    ),
    in_image(
        "build-isolation",
        ("Unable to pre-compile ops without torch installed",),
        "setup.py cannot import torch: it is not installed, or pip's isolated build environment hides it.",
        "Install torch, setuptools and wheel first, then build with `--no-build-isolation`.",
    ),
    in_image(
        "isolated-module-missing",
        ("Error: No module named '{module:torch|packaging|numpy|psutil|cpuinfo|setuptools|wheel|ninja}'",),
        "The package's build imports `{module}`, which is not installed or is hidden by build isolation.",
        "Install `{module}` first, then build with `--no-build-isolation`. In an opbake matrix, put a package that "
        "compiles against torch under `extensions:`.",
        only_after=r"(?:pip-build-env|build_meta|setup\.py|builds-v\d|build wheel|egg_info).*",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "build-setuptools-too-new",
        ("Error: No module named 'pkg_resources'",),
        "An isolated build takes the newest setuptools, whatever is installed, and from 82 on it has no "
        "`pkg_resources`.",
        "Write `setuptools<82` in a file, and give pip or uv `--build-constraint FILE` (before pip 25.3, "
        "PIP_CONSTRAINT). In an opbake matrix, add the line `--build-constraint FILE` under `pip:`.",
        only_after=r"(?:pip-build-env|builds-v\d|Installing build dependencies).*",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "op-incompatible",
        (
            r"Unable to pre-compile {op:(?!ops\b)[a-z_]+}",
            "Unable to JIT load the {op} op due to it not being compatible",
        ),
        "DeepSpeed finds `{op}` incompatible with this machine or this torch.",
        "The `[WARNING]` lines that name `{op}` say what it lacks. Install that, or build only the ops that "
        "`opbake ops CONFIG` lists instead of using `DS_BUILD_OPS=1`.",
        catch_all=True,
    ),
    in_image(
        "python-unsupported",
        ("requires a different Python:", "is not a supported wheel on this platform"),
        "The package or wheel is for another Python version or platform.",
        "Use a release or wheel for this Python, or another Python. `pip debug --verbose` lists its tags.",
    ),
    in_image(
        "environment-managed",
        (
            "error: externally-managed-environment",
            "Cannot uninstall {...}distutils installed project",
            "error: uninstall-{:no-record-file|distutils-installed-package}",
        ),
        "pip refuses to change packages that belong to the operating system.",
        "Install into a virtualenv (`python3 -m venv`). opbake's images have one.",
    ),
    in_image(
        "build-tool-missing",
        (
            "can't find Rust compiler",
            "Cannot find command 'git'",
            "CMake must be installed",
            "Cannot compile MPI programs",
            "invalid command 'bdist_wheel'",
            "Cannot find CMake executable",
        ),
        "A package is being built from source, and the tool that this line names is missing.",
        "Install the tool (under `build_system:` in an opbake matrix), or pick a release that has a wheel.",
    ),
    in_image(
        "cmake-package-missing",
        ("Could NOT find {name}", 'Could not find a package configuration file provided by "{name}"'),
        "CMake needs `{name}` and does not find it.",
        "Install its development package (under `build_system:` in an opbake matrix), or set CMAKE_PREFIX_PATH.",
        only_after="CMake Error at(?:(?!-- ).){0,300}",
    ),
    in_image(
        "package-unavailable",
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
        kind=Kind.SYMPTOM,
    ),
    on_host(
        "index-unreachable",
        (
            "certificate verify failed",
            "invalid peer certificate",
            "Temporary failure {:in name resolution|resolving}",
            "Could not resolve host",
            "after connection broken by",
        ),
        "The package index could not be reached, or its certificate is not trusted.",
        "Check the network and the proxy variables. Behind an inspecting proxy, set PIP_CERT or SSL_CERT_FILE.",
        kind=Kind.WARNING,
        explains=("package-unavailable", "download-failed"),
    ),
    on_host(
        "download-failed",
        ("error: Failed to {:fetch|download}", "E: Failed to fetch", "error: Request failed after"),
        "A download failed.",
        "Fetch that address from the same machine with `curl -v`, which shows where it fails.",
        kind=Kind.SYMPTOM,
    ),
    on_host(
        "disk-full",
        ("No space left on device", "no space left on device", "Disk quota exceeded"),
        "A file system is full, or its quota is used up.",
        "Find it with `df -h` and `df -i`, and free space; look at TMPDIR, `/dev/shm` and the engine's store too.",
    ),
    in_image(
        "compile-error",
        (": error: ", ": fatal error: ", r": error {:C\d+|#[\w-]+}: ", ": internal compiler error: "),
        "The compiler rejected the source.",
        "Start from this first error. Check which torch, toolkit and gcc the package supports.",
        kind=Kind.SYMPTOM,
        explains=("build-failed", "jit-library-missing"),
        catch_all=True,
        only_after=r"\.(?:c|cc|cpp|cu|cuh|h|hpp|hip|inl)(?::\d+:\d+|:\d+|\(\d+\))",
        # DeepSpeed and setuptools compile small programs to learn what a machine has.
        unless_after=r"(?:\b(?:conf)?test\.c|flagcheck\.cpp):[\d:]*",
    ),
    in_image(
        "link-error",
        (": undefined reference to `",),
        "The linker found no definition of a symbol.",
        "Find the library that should define it, and check that it is on the link line and from the same toolchain.",
        kind=Kind.ERROR,
        explains=("build-failed", "jit-library-missing"),
        unless_after=r"libcufile\.so[.\d]*|\btest\.c:\(\S+\)",
    ),
    in_image(
        "build-failed",
        (
            "ninja: build stopped",
            "nvcc fatal : ",
            "Command '['ninja', {...}returned non-zero exit status",
            "Error building extension '",
            " op, which failed to build/load",
            "Error compiling objects for extension",
            "error: command '{...}' failed with exit",
        ),
        "A compiler or linker failed, and its own message is not here.",
        "Get the output of the process that compiled: with several ranks only one does, and pip needs `-v`. "
        "`opbake verify --python PATH --op NAME` says what a JIT build lacks.",
        kind=Kind.SYMPTOM,
        explains=("jit-library-missing",),
    ),
    in_image(
        "install-failed",
        (
            "error: subprocess-exited-with-error",
            "error: metadata-generation-failed",
            "Failed building wheel for",
            "Failed to build installable wheels",
            "The build backend returned an error",
            "Failed to download and build `",
        ),
        "A package's build failed.",
        "Read the lines below this one, or run the installer again with `-v` to get the build's own output.",
        kind=Kind.EXIT,
    ),
    in_image(
        "image-build-failed",
        ("failed to solve: ", "did not complete successfully: exit code", "Error: building at STEP", "[opbake:failed]"),
        "A step of the image build failed.",
        "Read that step's last lines. Docker shows them all with `--progress=plain`.",
        kind=Kind.EXIT,
    ),
)
