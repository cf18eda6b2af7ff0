"""Asking the probe about an image or a virtualenv."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opbake.guest.probe.locate import MARK
from opbake.guest.probe.probe_requests import FilesRequest, OpQuestion, ProbeRequest, StartRequest
from opbake.host.apptainer import Apptainer
from opbake.host.engines import Image, Runtime, Sandbox
from opbake.model.accelerators import ACCELERATORS
from opbake.model.errors import Failed
from opbake.verify.auto_values import fill_in
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts, FileParts
from opbake.verify.runners import GUEST, ImageRunner, Runner, probe_timeout
from opbake.verify.start_facts import StartFacts

MAX_EXTENSION_BYTES = 4 << 30
_USUAL_PREFIXES = ("/usr", "/usr/local", "/opt/venv", "/opt/conda", "/opt/app-root", "/venv", "/app/.venv")


def probe(runner: Runner, expected: Expectation) -> Facts:
    """Gather every fact that needs no card."""
    # Only the probe's answer may tell which accelerator this is.
    ops = expected.ops_on(*ACCELERATORS.values())
    packages, is_image = expected.named_packages, isinstance(runner, ImageRunner)
    request = ProbeRequest(
        seconds=probe_timeout(),
        accelerator=expected.accelerator.deepspeed_name if expected.accelerator else None,
        ops=tuple(OpQuestion(op.name, op.kernels, op.libraries, tuple(op.vendor_kernels.values())) for op in ops),
        packages=packages,
        configs=tuple(None if config.deepspeed is None else fill_in(config.settings) for config in expected.configs),
        launchers=is_image,
        rdma=is_image and expected.rdma is not False,
    )
    questions = 5 + 3 * len(ops) + len(packages) + len(request.configs)
    finished = runner.run("probe.main:main", request, request.seconds * questions)
    return Facts.parse(finished.stdout, finished.error_line)


def probe_start(runner: ImageRunner, expected: Expectation) -> StartFacts:
    """Examine the image as its own user and in its working directory, without running its entrypoint."""
    image, has_own_user = runner.image, not isinstance(runner.engine, Apptainer)
    request = StartRequest(
        seconds=probe_timeout(),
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


def read_extension_libraries(runner: Runner, facts: Facts, expected: Expectation) -> dict[str, bytes]:
    """Fetch the extensions' libraries, by path. One that cannot be read, or is over the limit, is left out."""
    wanted = [facts.examined[extension.name] for extension in expected.extensions if extension.name in facts.examined]
    unfinished = {library.path: b"" for package in wanted for library in package.libraries}
    libraries: dict[str, bytes] = {}
    while unfinished and sum(map(len, (libraries | unfinished).values())) <= MAX_EXTENSION_BYTES:
        request = FilesRequest({path: len(data) for path, data in unfinished.items()})
        parts = FileParts.parse(runner.run("probe.sending:send", request, probe_timeout()).stdout, "").parts
        arrived = [path for path, part in parts.items() if path in unfinished and (part.data or part.is_last)]
        if not arrived:
            break
        for path in arrived:
            unfinished[path] += parts[path].data
            if parts[path].is_last:
                libraries[path] = unfinished.pop(path)
    return libraries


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
        finished = engine.run(image.id, [python, "-c", search], Sandbox.AS_ROOT, timeout=probe_timeout())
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
