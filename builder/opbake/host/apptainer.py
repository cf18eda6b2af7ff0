"""Making a SIF from an image, and running commands in one."""

import json
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opbake.host import leases
from opbake.host.engines import Image, Sandbox
from opbake.host.engines.image import TRANSFER_SECONDS
from opbake.host.process import Finished, Watcher, capture
from opbake.model.errors import BadInput, Unavailable
from opbake.model.platforms import known_platform

# With these, the host's settings would reach the container in spite of --cleanenv and --no-mount.
_FROM_THE_HOST = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_BIND|_BINDPATH|_MOUNT|_OVERLAY|_OVERLAYIMAGE|_HOME)")
# In the order to try them. Root may lack a capability that Apptainer asks for, and a user may not be able to mount.
_WAYS_TO_START = ((), ("--userns",), ("--userns", "--unsquash"))
_FAST_COMPRESSION = "-comp zstd -Xcompression-level 1"
_ROOT_PARTITION = re.compile(r"\*System/(\w+)")
_JSON_OBJECT = re.compile(r"^\s*(\d+)\s*\|.*\|JSON", re.MULTILINE)


def is_sif(typed: str) -> bool:
    """Tell whether an argument names a SIF, and not an image in an engine."""
    return typed.lower().endswith(".sif")


class Apptainer:
    name = "apptainer"

    def __init__(self) -> None:
        program = shutil.which("apptainer")
        if not program:
            fix = "Load its module, as in `module load apptainer`, or install it from conda-forge or apptainer.org."
            raise Unavailable("no-apptainer", "A SIF needs Apptainer, and `apptainer` is not on the PATH.", fix)
        self._program = program
        self._start_flags: dict[str, Sequence[str]] = {}
        self._workdirs: dict[str, str] = {}

    @property
    def architecture(self) -> str:
        own = known_platform(platform.machine())
        return own.architecture if own else platform.machine()

    def environment(self) -> dict[str, str]:
        """Return this process's environment, without what Apptainer would pass on into a container."""
        return {name: value for name, value in os.environ.items() if not _FROM_THE_HOST.fullmatch(name)}

    def convert(self, archive: Path, sif: Path, architecture: str) -> None:
        """Make a SIF from the archive that an engine's `save` wrote. The archive's folder takes the scratch files."""
        options = ["--disable-cache", f"--tmpdir={archive.parent}", f"--mksquashfs-args={_FAST_COMPRESSION}"]
        if architecture != self.architecture:
            options.append(f"--arch={architecture}")
        built = self._call("build", *options, str(sif), f"docker-archive:{archive}")
        if not built.ok:
            fix = f"Check that {archive.parent.parent} has room for three times the image, and use Apptainer 1.4."
            raise Unavailable("apptainer-failed", f"Apptainer cannot make the SIF: {built.error_line}", fix)

    def inspect(self, sif: Path) -> Image:
        """Describe a SIF, with its path as its id."""
        path = str(sif.absolute())
        inspected = self._call("inspect", "--json", "--labels", path)
        if not inspected.ok:
            fix = "Check the path. `opbake build --sif` writes dist/<id>/<id>.sif."
            raise BadInput("invalid-sif", f"{sif} is not a readable SIF: {inspected.error_line}", fix)
        labels = json.loads(inspected.stdout)["data"]["attributes"].get("labels")
        listing = self._call("sif", "list", path).stdout.decode(errors="replace")
        architectures = _ROOT_PARTITION.findall(listing)
        # A SIF that was made from an image keeps that image's configuration among its JSON objects.
        listed = _JSON_OBJECT.findall(listing)
        objects = [json.loads(self._call("sif", "dump", number, path).stdout or "{}") for number in listed]
        config: dict[str, object] = next((found for found in objects if "Env" in found), {})
        image = Image.from_config(path, sif.stat().st_size, config | {"Labels": labels}, "".join(architectures[:1]))
        self._workdirs[path] = image.workdir
        return image

    def exec_command(self, image: str) -> list[str]:
        """Return the start of a command that runs a program in the SIF, in a way that works for this user."""
        if image not in self._start_flags:
            self._start_flags[image] = self._way_to_start(image)
        return [self._program, "--silent", "exec", *self._start_flags[image]]

    def run(
        self,
        image: str,
        command: Sequence[str],
        sandbox: Sandbox,
        *,
        stdin: bytes = b"",
        timeout: float = 120,
        device_flags: Sequence[str] = (),
        watcher: Watcher | None = None,
        allow_pgetevents: bool = False,
    ) -> Finished:
        """Run a command as this user, with none of the host's variables, home, working folder or /tmp."""
        flags = ["--cleanenv", "--pid", "--net", "--network=none", "--no-mount=home,cwd,tmp,hostfs", *device_flags]
        if sandbox is not Sandbox.STRICT:
            flags.append("--writable-tmpfs")
        workdir = self._workdirs.get(image) if sandbox is Sandbox.AS_BUILT else None
        with tempfile.TemporaryDirectory(prefix=f"{leases.new_name(timeout)}.") as scratch:
            flags += [f"--bind={scratch}:/tmp,{scratch}:/var/tmp", f"--pwd={workdir or '/'}"]
            words = [*self.exec_command(image), *flags, image, *command]
            return capture(words, stdin=stdin, timeout=timeout, env=self.environment(), watcher=watcher)

    def _way_to_start(self, image: str) -> Sequence[str]:
        errors = []
        for flags in _WAYS_TO_START:
            tried = self._call("exec", *flags, "--cleanenv", "--no-mount=home,cwd", "--pwd=/", image, "opbake-absent")
            # The container has started once it looks for the program.
            if "opbake-absent" in tried.stderr:
                return flags
            errors.append(tried.error_line)
        fix = "Check that `apptainer exec` works for you on this machine."
        raise Unavailable("apptainer-failed", f"Apptainer cannot start {image}: {errors[0]}", fix)

    def _call(self, *arguments: str) -> Finished:
        command = [self._program, "--silent", "--nocolor", *arguments]
        return capture(command, env=self.environment(), timeout=TRANSFER_SECONDS)
