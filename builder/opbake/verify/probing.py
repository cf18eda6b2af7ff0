"""Getting the probe into an image or a virtualenv, and its facts back."""

import functools
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from opbake import guest
from opbake.accelerators import ACCELERATORS
from opbake.engines import Engine, Image, Sandbox
from opbake.errors import BadInput, Failed
from opbake.host.process import Finished, capture
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts

_GUEST = Path(guest.__file__).parent
# Replacing sys.path[0] also keeps a stray `op_builder` or `accelerator` folder from being imported.
_BOOT = """
import json, sys, tempfile
with tempfile.NamedTemporaryFile(suffix=".zip") as bundle:
    bundle.write(sys.stdin.buffer.read())
    bundle.flush()
    sys.path[:] = [bundle.name] + [entry for entry in sys.path if entry]
    from opbake_guest.probe.main import Probe
    Probe(json.loads(sys.argv[1])).run()
"""
_USUAL_PREFIXES = ("/usr", "/usr/local", "/opt/venv", "/opt/conda", "/opt/app-root", "/venv", "/app/.venv")


def _seconds_per_question() -> int:
    typed = os.environ.get("OPBAKE_PROBE_SECONDS") or "120"
    if not typed.isdecimal() or int(typed) == 0:
        raise BadInput("bad-option", f"OPBAKE_PROBE_SECONDS is {typed!r}.", "Set it to a whole number of seconds.")
    return int(typed)


@functools.cache
def _bundle() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        for path in _GUEST.rglob("*.py"):
            bundle.writestr(f"opbake_guest/{path.relative_to(_GUEST)}", path.read_bytes())
    return archive.getvalue()


def _probe(run: Callable[..., Finished], python: str, expected: Expectation) -> Facts:
    kernels = {name: kernel for each in ACCELERATORS.values() for name, kernel in each.vendor_kernels.items()}
    seconds = _seconds_per_question()
    # Only the probe's answer may tell which accelerator this is.
    ops = expected.ops_on(*ACCELERATORS.values())
    questions = [
        {"name": op.name, "kernels": op.kernels, "libraries": op.libraries, "vendor_kernel": kernels.get(op.name)}
        for op in ops
    ]
    accelerator = expected.accelerator.deepspeed_name if expected.accelerator else None
    request = json.dumps({"ops": questions, "accelerator": accelerator, "seconds": seconds})
    finished = run([python, "-B", "-c", _BOOT, request], stdin=_bundle(), timeout=seconds * (5 + 3 * len(ops)))
    return Facts.parse(finished.stdout, finished.complaint)


def probe_image(engine: Engine, image: Image, python: str, expected: Expectation, sandbox: Sandbox) -> Facts:
    return _probe(functools.partial(engine.run, image.id, sandbox=sandbox), python, expected)


def probe_python(python: Path, expected: Expectation) -> Facts:
    # As activating the environment would, so that its ninja counts.
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    return _probe(functools.partial(capture, env=env), str(python), expected)


def _first_guesses(image: Image) -> Iterator[str]:
    yield from (word for word in image.entrypoint[:1] if Path(word).name.startswith("python"))
    yield from ("python3", "python")
    named = [image.env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in image.env]
    yield from (f"{prefix}/bin/python3" for prefix in (*named, *_USUAL_PREFIXES))
    yield from (f"python3.{minor}" for minor in range(15, 7, -1))


def find_python(engine: Engine, image: Image) -> str:
    """Start any Python that the image has, and let it look for the one with DeepSpeed."""
    search = (_GUEST / "probe/locate.py").read_text(encoding="utf-8")
    complaints = []
    for python in _first_guesses(image):
        finished = engine.run(image.id, [python, "-c", search], Sandbox.AS_ROOT, timeout=_seconds_per_question())
        if finished.ok and (found := finished.stdout.decode(errors="replace").strip()):
            return found.splitlines()[-1]
        if finished.ok:
            fix = "Install DeepSpeed in it, or name its interpreter with --python."
            raise Failed("no-deepspeed", "No Python in the image has DeepSpeed.", fix)
        complaints.append(finished.complaint)
        if finished.cut_short:
            break
    fix = "If it has one in an unusual place, name it with --python."
    raise Failed("no-python", f"No Python starts in the image: {complaints[0]}", fix)
