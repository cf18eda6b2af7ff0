"""Running another platform's images, through an emulator that the engine's kernel has been given."""

import io
import re
import struct
import tarfile
import tempfile
from pathlib import Path

from opbake.host.engines.engine import Engine, Runtime, Sandbox
from opbake.model.errors import Unavailable
from opbake.model.platforms import Platform

SLOWDOWN = 10
"""Time limits are multiplied by this under emulation."""

# An abort, which is signal 6, is left out, as a program asks for that itself.
_CRASH = re.compile(
    r"SIG(SEGV|BUS|ILL|TRAP)\b|Segmentation fault|(status|exited) (-11|139)\b"
    r"|qemu[\w-]*: (uncaught target signal (?!6 )|QEMU internal)"
)
_TRIAL_IMAGE = "localhost/opbake-emulation:{}"
_ELF_HEADER, _SEGMENT_HEADER = struct.Struct("<16sHHIQQQIHHH6x"), struct.Struct("<IIQQQQQQ")
_LOAD_ADDRESS = 0x400000


def is_emulated(runtime: Runtime, architecture: str) -> bool:
    return bool(architecture) and architecture != runtime.architecture


def refuse_crash(failure: str) -> None:
    """Stop if a failure under emulation is a crash. An emulator's bug and a program's own look alike."""
    if _CRASH.search(failure):
        message = f"A program crashed under emulation, which proves nothing about the image. {failure}"
        fix = "Use QEMU 10 or later, as 7.2 crashes on `import torch`, or an engine of the image's own platform."
        raise Unavailable("emulator-crashed", message, fix)


def require_platform(engine: Engine, platform: Platform) -> None:
    """Stop unless the engine runs this platform's programs. Only a trial tells, as it may be on another machine."""
    if not is_emulated(engine, platform.architecture):
        return
    image = _TRIAL_IMAGE.format(platform.architecture)
    if not engine.inspect(image):
        _import_trial(engine, image, platform)
    finished = engine.run(image, ["/exit"], Sandbox.AS_ROOT)
    if finished.ok:
        return
    if "exec format error" not in finished.stderr.lower():
        message = f"{engine.name} cannot run a program for {platform}: {finished.error_line}"
        raise Unavailable("engine-failed", message, f"Check that `{engine.name} run` works, and its emulator too.")
    command = f"sudo {engine.name} run --privileged --rm docker.io/tonistiigi/binfmt --install {platform.architecture}"
    message = f"{engine.name} is on {engine.architecture}, and has no emulator for {platform}."
    raise Unavailable("no-emulation", message, f"Use an engine on an {platform.title} machine, or run: {command}")


def _import_trial(engine: Engine, image: str, platform: Platform) -> None:
    program = _exiting_program(platform)
    member = tarfile.TarInfo("exit")
    member.size, member.mode = len(program), 0o755
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        archive = Path(scratch, "rootfs.tar")
        with tarfile.open(archive, "w") as files:
            files.addfile(member, io.BytesIO(program))
        engine.import_rootfs(archive, image, platform)


def _exiting_program(platform: Platform) -> bytes:
    """Make a static ELF executable of one readable, executable segment."""
    start = _ELF_HEADER.size + _SEGMENT_HEADER.size
    size = start + len(platform.exit_instructions)
    sizes = (_ELF_HEADER.size, _SEGMENT_HEADER.size, 1)
    identity = b"\x7fELF\2\1\1"
    header = _ELF_HEADER.pack(
        identity, 2, platform.elf_machine, 1, _LOAD_ADDRESS + start, _ELF_HEADER.size, 0, 0, *sizes
    )
    segment = _SEGMENT_HEADER.pack(1, 5, 0, _LOAD_ADDRESS, _LOAD_ADDRESS, size, size, 0x10000)
    return header + segment + platform.exit_instructions
