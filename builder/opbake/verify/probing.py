"""Asking the probe about an image or a virtualenv."""

import re
from collections.abc import Iterator
from pathlib import Path

from opbake.guest.probe.locate import MARK
from opbake.host.engines import Engine, Image, Sandbox
from opbake.model.accelerators import ACCELERATORS
from opbake.model.errors import Failed
from opbake.model.packages import name_of
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts, FileParts
from opbake.verify.runners import GUEST, ImageRunner, LocalRunner, Runner, probe_timeout

MAX_EXTENSION_BYTES = 4 << 30
_USUAL_PREFIXES = ("/usr", "/usr/local", "/opt/venv", "/opt/conda", "/opt/app-root", "/venv", "/app/.venv")


def _probe(runner: Runner, expected: Expectation) -> Facts:
    seconds = probe_timeout()
    # Only the probe's answer may tell which accelerator this is.
    ops = expected.ops_on(*ACCELERATORS.values())
    questions = [
        {
            "name": op.name,
            "kernels": op.kernels,
            "libraries": op.libraries,
            "vendor_kernels": [*op.vendor_kernels.values()],
        }
        for op in ops
    ]
    accelerator = expected.accelerator.deepspeed_name if expected.accelerator else None
    packages: dict[str, tuple[str, ...]] = dict.fromkeys(map(name_of, expected.packages or ()), ()) | {
        e.name: e.imports for e in expected.extensions
    }
    configs = [{"config": each.filled, "ranks": each.ranks} for each in expected.configs]
    request = {
        "ops": questions,
        "packages": packages,
        "configs": configs,
        "accelerator": accelerator,
        "seconds": seconds,
    }
    finished = runner.run("probe.main:main", request, seconds * (5 + 3 * len(ops) + len(packages) + len(configs)))
    return Facts.parse(finished.stdout, finished.error_line)


def probe_image(engine: Engine, image: Image, python: str, expected: Expectation, sandbox: Sandbox) -> Facts:
    return _probe(ImageRunner(engine, image, python, sandbox), expected)


def probe_python(python: Path, expected: Expectation) -> Facts:
    return _probe(LocalRunner(python), expected)


def read_extension_libraries(runner: Runner, facts: Facts, expected: Expectation) -> dict[str, bytes]:
    """By path. One that cannot be read, or is over the limit, is left out."""
    examined = facts.packages.value.examined if facts.packages.value else {}
    wanted = (examined[each.name] for each in expected.extensions if each.name in examined)
    unfinished: dict[str, bytes] = {library.path: b"" for each in wanted for library in each.libraries}
    libraries = {}
    while unfinished:
        request = {"files": {path: len(data) for path, data in unfinished.items()}}
        parts = FileParts.parse(runner.run("probe.files:send", request, probe_timeout()).stdout, "").parts
        if not (
            arrived := [path for path, part in parts.items() if path in unfinished and (part.data or part.is_last)]
        ):
            break
        for path in arrived:
            unfinished[path] += parts[path].data
            if parts[path].is_last:
                libraries[path] = unfinished.pop(path)
        if sum(map(len, (*libraries.values(), *unfinished.values()))) > MAX_EXTENSION_BYTES:
            break
    return libraries


def _first_guesses(image: Image) -> Iterator[str]:
    yield from (word for word in image.entrypoint[:1] if Path(word).name.startswith("python"))
    yield from ("python3", "python")
    named = [image.env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in image.env]
    yield from (f"{prefix}/bin/python3" for prefix in (*named, *_USUAL_PREFIXES))
    yield from (f"python3.{minor}" for minor in range(15, 7, -1))


def find_python(engine: Engine, image: Image) -> str:
    """Start any Python that the image has, and let it look for the one with DeepSpeed."""
    search = (GUEST / "probe/locate.py").read_text(encoding="utf-8")
    errors = []
    for python in _first_guesses(image):
        finished = engine.run(image.id, [python, "-c", search], Sandbox.AS_ROOT, timeout=probe_timeout())
        if found := re.search(f"^{re.escape(MARK)}(.+)$", finished.stdout.decode(errors="replace"), re.MULTILINE):
            return found[1]
        if finished.ok:
            fix = "Install DeepSpeed in it, or name its interpreter with --python."
            raise Failed("no-deepspeed", "No Python in the image has DeepSpeed.", fix)
        errors.append(finished.error_line)
        if finished.stop_reason:
            break
    fix = "If it has one in an unusual place, name it with --python."
    raise Failed("no-python", f"No Python starts in the image: {errors[0]}", fix)
