"""Asking the probe about an image or a virtualenv."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from opbake.guest.probe.locate import MARK
from opbake.guest.probe.probe_requests import FilesRequest, OpQuestion, ProbeRequest, StartRequest
from opbake.host.apptainer import Apptainer
from opbake.host.engines import Image, Runtime, Sandbox
from opbake.host.process import LineWatcher
from opbake.model.accelerators import ACCELERATORS
from opbake.model.errors import Failed
from opbake.model.platforms import PLATFORMS
from opbake.verify.auto_values import fill_in
from opbake.verify.binaries import Binary
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts, told_facts
from opbake.verify.observations import Evidence
from opbake.verify.runners import GUEST, ImageRunner, Runner, probe_timeout
from opbake.verify.start_facts import StartFacts

_USUAL_PREFIXES = ("/usr", "/usr/local", "/opt/venv", "/opt/conda", "/opt/app-root", "/venv", "/app/.venv")


def probe(runner: Runner, expected: Expectation) -> Facts:
    """Gather every fact that needs no card."""
    # Only the probe's answer may tell which accelerator this is.
    ops = expected.ops_on(*ACCELERATORS.values())
    packages, is_image = expected.named_packages, isinstance(runner, ImageRunner)
    request = ProbeRequest(
        seconds=probe_timeout(runner),
        accelerator=expected.accelerator.deepspeed_name if expected.accelerator else None,
        ops=tuple(OpQuestion(op.name, op.kernels, op.libraries, tuple(op.vendor_kernels.values())) for op in ops),
        packages=packages,
        configs=tuple(None if config.deepspeed is None else fill_in(config.settings) for config in expected.configs),
        launchers=is_image,
        rdma=is_image and expected.rdma is not False,
        io_pgetevents={platform.machine: platform.io_pgetevents for platform in PLATFORMS},
    )
    questions = 5 + 3 * len(ops) + len(packages) + len(request.configs)
    finished = runner.run("probe.main:main", request, request.seconds * questions)
    return Facts.parse(finished.stdout, finished.error_line)


def probe_start(runner: ImageRunner, expected: Expectation) -> StartFacts:
    """Examine the image as its own user and in its working directory, without running its entrypoint."""
    image, has_own_user = runner.image, not isinstance(runner.engine, Apptainer)
    request = StartRequest(
        seconds=probe_timeout(runner),
        user=image.user if has_own_user else "",
        workdir=image.workdir,
        # ENTRYPOINT [""] is how a Containerfile drops its base's entrypoint.
        entrypoint=image.entrypoint if any(image.entrypoint) else (),
        command=image.command if any(image.command) else (),
        packages=tuple(expected.named_packages),
    )

    def ask(sandbox: Sandbox) -> StartFacts:
        finished = replace(runner, sandbox=sandbox).run("probe.starting:main", request, 2 * request.seconds)
        return StartFacts.parse(finished.stdout, finished.error_line).model_copy(update={"has_own_user": has_own_user})

    if not has_own_user:
        return ask(Sandbox.STRICT)
    facts = ask(Sandbox.AS_BUILT)
    if facts.uid is None:
        # An engine does not start a container whose user or working directory is wrong. Root can see which it is.
        return facts.model_copy(update={"setup": ask(Sandbox.AS_ROOT).setup})
    return facts


class _Receiver(LineWatcher):
    """Puts each library's parts together as they arrive."""

    keeps_stdin_open = False

    def __init__(self, paths: Iterable[str]) -> None:
        self._unfinished = {path: Binary() for path in paths}
        self.finished: dict[str, Binary] = {}

    def read(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            for path, kind, value in told_facts(line + b"\n"):
                if kind == "end":
                    self.finished[path] = self._unfinished.pop(path)
                else:
                    self._unfinished[path].add(kind, value)


def read_libraries(runner: Runner, evidence: Evidence) -> dict[str, Binary]:
    """Read the extensions' libraries, and those of other packages that have GPU code. Leave out any that cannot be."""
    extensions = {extension.name for extension in evidence.expected.extensions}
    is_for_gpu = bool(evidence.accelerator.torch_toolkit)
    wanted: dict[str, bool] = {}
    packages = set()
    for name, examined in evidence.facts.examined.items():
        for library in examined.libraries:
            if name in extensions or (is_for_gpu and library.has_device_code):
                wanted[library.path] = wanted.get(library.path, False) or name in extensions
                packages.add(name)
    receiver = _Receiver(wanted)
    if wanted:
        runner.run("probe.sending:send", FilesRequest(wanted), probe_timeout(runner) * len(packages), receiver)
    return receiver.finished


def _first_guesses(image: Image) -> Iterator[str]:
    yield from (word for word in image.entrypoint[:1] if Path(word).name.startswith("python"))
    yield from ("python3", "python")
    named = [image.env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in image.env]
    yield from (f"{prefix}/bin/python3" for prefix in (*named, *_USUAL_PREFIXES))
    yield from (f"python3.{minor}" for minor in range(15, 7, -1))


def find_python(engine: Runtime, image: Image) -> str:
    """Start any Python that the image has, and let it look for the one with DeepSpeed."""
    search = (GUEST / "probe/locate.py").read_text(encoding="utf-8")
    errors = []
    for python in _first_guesses(image):
        seconds = probe_timeout(ImageRunner(engine, image, python, Sandbox.AS_ROOT))
        finished = engine.run(image.id, [python, "-c", search], Sandbox.AS_ROOT, timeout=seconds)
        found = re.search(f"^{re.escape(MARK)}(.+)$", finished.stdout.decode(errors="replace"), re.MULTILINE)
        if found:
            return found[1]
        if finished.ok:
            fix = "Install DeepSpeed in it, or name its interpreter with --python."
            raise Failed("no-deepspeed", "No Python in the image has DeepSpeed.", fix)
        errors.append(finished.error_line)
        if finished.stop_reason:
            break
    fix = "If it has one in an unusual place, name it with --python."
    raise Failed("no-python", f"No Python starts in the image: {errors[0]}", fix)
