"""Podman, local or remote, through its command line."""

import json
import os
import resource
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from opbake.guest.protocol import FIXED_TIME
from opbake.host import leases
from opbake.host.engines import buildah
from opbake.host.engines.engine import SHARED_MEMORY, Engine, Sandbox
from opbake.host.engines.image import TRANSFER_SECONDS, Image, OnProgress
from opbake.host.logs import logger
from opbake.host.process import STORE_LOCK_SECONDS, Finished, capture
from opbake.model.platforms import Platform
from opbake.model.references import Reference

# What Podman asks for by default. Without the right to raise its own limits, every container then fails.
_DEFAULT_LIMITS = {"nofile": (resource.RLIMIT_NOFILE, 1 << 20), "nproc": (resource.RLIMIT_NPROC, 1 << 22)}
# Under SELinux, a step may not read the folders that it mounts. BuildKit rejects the mount option that relabels them.
_WITHOUT_SELINUX_LABEL = "--security-opt=label=disable"
_MOUNTS = Path("/proc/self/mounts")


def has_hybrid_cgroups(mounts: Path = _MOUNTS) -> bool:
    """Return whether both cgroup versions are mounted, which crun refuses."""
    kinds = {line.split()[2] for line in mounts.read_text().splitlines()} if mounts.exists() else set()
    return {"cgroup", "cgroup2"} <= kinds


def limits_within_own() -> list[str]:
    # Podman lowers its own process limit to pid_max before it starts a container.
    ceilings = {"nproc": int(Path("/proc/sys/kernel/pid_max").read_text())}
    flags = []
    for name, (limit, asked) in _DEFAULT_LIMITS.items():
        hard = resource.getrlimit(limit)[1]
        if hard != resource.RLIM_INFINITY and hard < asked:
            allowed = min(hard, ceilings.get(name, hard))
            flags.append(f"--ulimit={name}={allowed}:{allowed}")
    return flags


class Podman(Engine):
    name = "podman"
    overlaps_stages = False
    # Newer releases make their own /dev/shm read-only under --read-only-tmpfs=false.
    _shared_memory_flag = f"--tmpfs=/dev/shm:rw,mode=1777,size={SHARED_MEMORY}"
    _removal = ("rm", "--force", "--volumes", "--time=0")
    _printed_info = b""

    @staticmethod
    def missing_packages() -> list[str]:
        programs = ["podman", "runc"] if has_hybrid_cgroups() else ["podman"]
        missing = [program for program in programs if not shutil.which(program)]
        if missing and os.geteuid() and shutil.which("apt-get"):
            # Debian only recommends what a user other than root needs.
            missing += ["uidmap", "slirp4netns", "fuse-overlayfs"]
        return missing

    def why_unusable(self, *, to_build: bool) -> str:
        if missing := self.missing_packages():
            return f"{missing[0]} is not installed"
        result = capture(["podman", "info", "--format=json"], timeout=STORE_LOCK_SECONDS)
        if not result.ok:
            return result.error_line
        # Kept for `_info`, because this is Podman's slowest query.
        self._printed_info = result.stdout
        return ""

    def version(self) -> str:
        return self._ask("version", "--format={{.Client.Version}}")

    @cached_property
    def _info(self) -> Any:
        return json.loads(self._printed_info or self._ask("info", "--format=json"))

    @property
    def architecture(self) -> str:
        return str(self._info["host"]["arch"])

    def storage_folder(self) -> Path:
        return Path(self._info["store"]["graphRoot"])

    @property
    def _runtime(self) -> str:
        return "runc" if has_hybrid_cgroups() else str(self._info["host"]["ociRuntime"]["path"])

    @property
    def is_local(self) -> bool:
        return not self._info["host"]["serviceIsRemote"]

    def run_flags(self) -> Sequence[str]:
        if not self.is_local:
            return []
        runtime = ["--runtime=runc"] if has_hybrid_cgroups() else []
        return [*runtime, *limits_within_own()]

    def _pgetevents_flags(self, profile: Path) -> list[str]:
        default = Path(self._info["host"]["security"]["seccompProfilePath"])
        # A remote Podman reads profiles only from its own disk.
        if not (self.is_local and default.is_file()):
            return []
        rules = json.loads(default.read_bytes())
        for rule in rules["syscalls"]:
            rule["names"] = [name for name in rule["names"] if name != "io_pgetevents"]
        rules["syscalls"].append({"names": ["io_pgetevents"], "action": "SCMP_ACT_ALLOW"})
        profile.write_text(json.dumps(rules), encoding="utf-8")
        return [f"--security-opt=seccomp={profile}"]

    def inspect(self, reference: str) -> Image | None:
        result = capture(["podman", "image", "inspect", "--", reference])
        if result.ok:
            return Image.from_inspect(json.loads(result.stdout)[0])
        if "image not known" not in result.stderr:
            self._require_alive("inspect", result.status)
        return None

    def history(self, image: str) -> list[tuple[str, int]]:
        steps = json.loads(self._ask("history", "--no-trunc", "--format=json", image))
        return [(step.get("CreatedBy", ""), step.get("size", 0)) for step in reversed(steps)]

    def pull(self, reference: str, on_progress: OnProgress | None = None, platform: Platform | None = None) -> Finished:
        return self._transfer("pull", [f"--platform={platform}"] if platform else [], reference)

    def push(self, image: str, reference: str, on_progress: OnProgress | None = None) -> Finished:
        return self._transfer("push", [], image.removeprefix("sha256:"), reference)

    def _transfer(self, verb: str, flags: list[str], *names: str) -> Finished:
        """Pull or push. There is no progress to pass on, as Podman counts bytes only on a terminal."""
        # Docker allows plain HTTP on loopback by itself.
        if Reference.parse(names[-1]).is_on_loopback:
            flags.append("--tls-verify=false")
        finished = capture(["podman", verb, *flags, "--", *names], timeout=TRANSFER_SECONDS)
        for line in finished.stderr.splitlines():
            logger.debug("| %s", line)
        return finished

    def _import_flags(self, platform: Platform) -> list[str]:
        return ["--os=linux", f"--arch={platform.architecture}"]

    def _build_command(self, name: str, result_file: Path, *, fixed_times: bool) -> list[str]:
        flags = ["--layers", "--force-rm", "--pull-never", "--http-proxy=false", f"--iidfile={result_file}"]
        if fixed_times:
            flags.append(f"--timestamp={FIXED_TIME}")
        if self.is_local:
            flags.append(buildah.mark_flag(name))
        return ["podman", "build", *self.run_flags(), *flags, _WITHOUT_SELINUX_LABEL]

    def _platform_flags(self, platform: Platform) -> list[str]:
        # With the flag, Podman 4 warns of unused arguments after every stage.
        return [] if platform.architecture == self.architecture else super()._platform_flags(platform)

    def _built_id(self, result_file: Path) -> str:
        return result_file.read_text().strip()

    def _build_cleanup(self, name: str) -> list[str]:
        return buildah.removal_command(self.storage_folder(), self._runtime, name) if self.is_local else []

    def _clear_abandoned(self) -> None:
        super()._clear_abandoned()
        if self.is_local:
            buildah.clean_up(self.storage_folder(), self._runtime, leases.is_abandoned)

    def _sandbox_flags(self, sandbox: Sandbox) -> list[str]:
        flags = [*super()._sandbox_flags(sandbox), "--http-proxy=false", "--image-volume=ignore"]
        if sandbox is Sandbox.STRICT:
            # Podman would supply an account and more scratch space, hiding faults that Docker and Kubernetes show.
            flags += ["--passwd=false", "--read-only-tmpfs=false"]
        return flags
