"""Copying the compiled wheel out of the image that proved it."""

from pathlib import Path

from opbake.host.engines import Engine, Image, Sandbox
from opbake.host.files import write_atomically
from opbake.model.errors import Failed

_PRINT_WHEEL = """
import pathlib, sys
(wheel,) = pathlib.Path("/opt/opbake/wheel").glob("*.whl")
sys.stdout.buffer.write(wheel.name.encode() + b"\\n" + wheel.read_bytes())
"""


def save_wheel(engine: Engine, image: Image, folder: Path) -> Path:
    # Without `site`, nothing else in the image gets to print.
    printed = engine.run(image.id, ["python3", "-I", "-S", "-c", _PRINT_WHEEL], Sandbox.STRICT)
    if not printed.ok:
        raise Failed("wheel-unreadable", f"The image's wheel cannot be read: {printed.error_line}", "Build again.")
    name, _, content = printed.stdout.partition(b"\n")
    wheel = folder / Path(name.decode()).name
    write_atomically(wheel, content)
    for older in set(folder.glob("deepspeed-*.whl")) - {wheel}:
        older.unlink()
    return wheel
