"""From a target to a checked wheel, by the steps and checks that an image gets."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from opbake.guest.protocol import Request
from opbake.guest.toolkits import TOOLKITS, Toolkit
from opbake.guest.toolkits.cuda import Cuda
from opbake.host.files import write_atomically
from opbake.host.process import stream
from opbake.lock.layers import source_request
from opbake.model.choices import Required
from opbake.model.errors import BadInput, OpbakeError, Unavailable
from opbake.model.target import Target
from opbake.pipeline.cache.server import CacheServer
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.render.compile_request import compile_request
from opbake.pipeline.venv.environment import Environment
from opbake.pipeline.venv.forks import refuse_other_code
from opbake.pipeline.venv.installing import install_additions
from opbake.pipeline.venv.overlay import Installer, Overlay
from opbake.pipeline.venv.request import WheelRequest
from opbake.verify import verify_python
from opbake.verify.expectation import Expectation
from opbake.verify.rules.config_checks import judge_before_build
from opbake.verify.runners import GUEST
from opbake.verify.verdict import Verdict

# `python -m` would put the user's current folder first on the path.
_RUN_COMPILE = """
import os, runpy, sys
workspace = os.path.dirname(sys.argv[1])
sys.path[:1] = [workspace, os.path.join(workspace, "tools")]
runpy.run_module("guest.steps.compile", run_name="__main__")
"""
_SETUPTOOLS_WITH_BDIST_WHEEL = Version("70.1")
# In an image's build these are faults of the image. Here they are the machine's, or the command line's.
_ERROR_KINDS: dict[str, type[OpbakeError]] = {
    **dict.fromkeys(("missing-header", "compiler-unusable", "index-unavailable", "download-failed"), Unavailable),
    "deepspeed-unavailable": BadInput,
}
_COMPILER_PARTS = ("cccl", "crt", "cudart", "nvcc", "nvvm")
_MATH_PARTS = ("cublas", "curand", "cusolver", "cusparse")


@dataclass(frozen=True)
class WheelResult:
    verdict: Verdict
    wheel: Path | None = None
    """None if a check failed."""
    installed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class WheelBuilder:
    environment: Environment
    installer: Installer
    cache: ObjectStore
    workspace: Path
    log: BuildLog

    def build(self, target: Target, request: WheelRequest, folder: Path, *, install: bool) -> WheelResult:
        foreseen = judge_before_build(target)
        if not foreseen.ok:
            return WheelResult(foreseen)
        toolkit = self._find_toolkit(target)
        self._fetch_source(target)
        installed = self.environment.distributions().get("deepspeed")
        if installed and not request.deepspeed:
            refuse_other_code(installed, self.workspace / "source", target.deepspeed)
        overlay = self._prepare(target)
        built = self._compile(target, toolkit, overlay)
        self.log.stage("verifying")
        overlay.add("The wheel", "--reinstall-package=deepspeed", str(built))
        # The environment's other packages are the user's own, so a conflict between them is only a warning.
        expected = replace(Expectation.of_target(target, Required.LOADED), packages=None)
        verdict = verify_python(overlay.python, expected)
        if not verdict.ok:
            return WheelResult(verdict)
        wheel = folder.absolute() / built.name
        write_atomically(wheel, built.read_bytes())
        if not install:
            return WheelResult(verdict, wheel)
        self.log.stage("installing")
        return WheelResult(verdict, wheel, install_additions(overlay, wheel, self.workspace / "backup"))

    def _fetch_source(self, target: Target) -> None:
        request = replace(source_request(target.deepspeed, None), into=str(self.workspace / "source"))
        command = [sys.executable, "-P", "-m", "opbake.guest.steps.fetch"]
        self._run_step(command, request, self.installer.settings.host_environment())

    def _prepare(self, target: Target) -> Overlay:
        self.log.stage("preparing DeepSpeed's requirements")
        overlay = Overlay.create(self.environment, self.workspace / "venv", self.installer)
        declared = f"--requirements={self.workspace / 'source/requirements/requirements.txt'}"
        # torch's extension loader imports setuptools, and DeepSpeed imports that.
        overlay.add("DeepSpeed's requirements", declared, "setuptools", *target.accelerator.deepspeed_requires)
        tools = [tool for op in target.compiled_ops for tool in op.build_requirements]
        setuptools = self.environment.installed_version("setuptools")
        if setuptools and setuptools < _SETUPTOOLS_WITH_BDIST_WHEEL and not self.environment.installed_version("wheel"):
            tools.append("wheel")
        if tools:
            folder = f"--target={self.workspace / 'tools'}"
            self.installer.install("The build's tools", overlay.python, folder, "--no-deps", *tools)
        return overlay

    def _compile(self, target: Target, toolkit: Toolkit | None, overlay: Overlay) -> Path:
        shutil.copytree(GUEST, self.workspace / "guest")
        request = replace(compile_request(target), workspace=str(self.workspace))
        if toolkit:
            request = replace(request, toolkit_home=str(toolkit.home), compiler_version=toolkit.version)
        programs = [*overlay.program_folders(), os.environ.get("PATH", os.defpath)]
        with CacheServer(self.cache) as cache:
            variables = {
                "PATH": os.pathsep.join(map(str, programs)),
                "PYTHONDONTWRITEBYTECODE": "1",
                "OPBAKE_CACHE_URL": cache.url,
                # Each build has its own workspace, whose name must not be part of an object's key.
                "CCACHE_BASEDIR": str(self.workspace),
                # torch checks the major version. Older DeepSpeed also refuses minor versions that it has not heard of.
                "DS_SKIP_CUDA_CHECK": "1",
            }
            self._run_step([str(overlay.python), "-u", "-c", _RUN_COMPILE], request, os.environ | variables)
        for fault in sorted(cache.faults):
            self.log.note(f"warning: {fault}")
        (wheel,) = (self.workspace / "wheel").glob("*.whl")
        return wheel

    def _run_step(self, command: Sequence[str], request: Request, env: Mapping[str, str]) -> None:
        file = self.workspace / "request.json"
        file.write_text(request.to_json(), encoding="utf-8")
        if not stream([*command, str(file)], self.log.write, env):
            error = self.log.first_error()
            raise _ERROR_KINDS.get(error.code, type(error))(error.code, error.message, error.fix)

    def _find_toolkit(self, target: Target) -> Toolkit | None:
        """Choose a GPU toolkit that is on the machine, or else NVIDIA's compiler wheels."""
        if not target.accelerator.torch_toolkit:
            return None
        toolchain = self.environment.toolchain
        kind, found = TOOLKITS[target.accelerator.torch_toolkit], toolchain.chosen
        if found and found.is_packed:
            message = f"{kind.title}'s development files are still packed, and unpacking them changes the environment."
            raise Unavailable("toolkit-packed", message, f"Run `{toolchain.python} -m rocm_sdk init`, and try again.")
        if toolchain.needs_compiler_wheels:
            return self._compiler_wheels(target.toolkit)
        if found:
            return found
        others = ", ".join(f"{other.title} {other.version} in {other.home}" for other in toolchain.toolkits)
        message = f"torch needs {kind.title} {target.toolkit}, and this machine has {others or 'no toolkit'}."
        fix = f"Install {kind.title} {target.toolkit} or load its module. If it is here, set {kind.home_variables[0]}."
        raise Unavailable("toolkit-mismatch" if others else "toolkit-missing", message, fix)

    def _compiler_wheels(self, version: str) -> Toolkit:
        home = f"nvidia/cu{version.partition('.')[0]}"
        # torch's own wheel brings the math libraries, with their headers. conda's torch does not.
        has_math = self.environment.has_file(f"{home}/include/cusparse.h")
        parts = _COMPILER_PARTS if has_math else _COMPILER_PARTS + _MATH_PARTS
        folder = self.cache.folder.absolute() / "toolkits" / f"{'nvcc' if has_math else 'cuda'}-{version}"
        if not folder.is_dir():
            self.log.stage(f"fetching nvcc {version}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                partial, requirement = Path(scratch, "wheels"), f"cuda-toolkit[{','.join(parts)}]=={version}.*"
                what = f"This machine has no complete CUDA {version}, and NVIDIA's compiler wheels"
                self.installer.install(what, self.environment.python, f"--target={partial}", requirement)
                # It fails where another opbake has just fetched the same.
                with contextlib.suppress(OSError):
                    partial.rename(folder)
        return Cuda(folder / home, version)
