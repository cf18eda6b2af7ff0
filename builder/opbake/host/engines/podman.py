import json
import os
import resource
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from opbake.host import leases
from opbake.host.engines import buildah
from opbake.host.engines.command_line import SHARED_MEMORY, CommandLineEngine
from opbake.host.engines.protocol import Sandbox
from opbake.host.process import STORE_LOCK_SECONDS, capture
from opbake.model.references import Reference

# What Podman asks for by default. Without the right to raise its own limits, every container then fails.
_DEFAULT_LIMITS = {"nofile": (resource.RLIMIT_NOFILE, 1 << 20), "nproc": (resource.RLIMIT_NPROC, 1 << 22)}
# Denied this call, async_io waits for ever.
_AIO_CALL = "io_pgetevents"
_ALLOW = "SCMP_ACT_ALLOW"
_MOUNTS = Path("/proc/self/mounts")


def has_hybrid_cgroups(mounts: Path = _MOUNTS) -> bool:
    """Both cgroup versions mounted at once, which crun refuses."""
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


class Podman(CommandLineEngine):
    name = "podman"

    def __init__(self) -> None:
        self._is_local = _MOUNTS.exists() and not {"CONTAINER_HOST", "CONTAINER_CONNECTION"} & os.environ.keys()
        runtime = ["--runtime=runc"] if has_hybrid_cgroups() else []
        self._quirks = [*runtime, *limits_within_own()] if self._is_local else []

    @staticmethod
    def missing_packages() -> list[str]:
        programs = {"podman": "podman"}
        if has_hybrid_cgroups():
            programs["runc"] = "runc"
        missing = [package for program, package in programs.items() if not shutil.which(program)]
        # Debian only recommends what a user other than root needs.
        rootless = ["uidmap", "slirp4netns", "fuse-overlayfs"] if os.geteuid() and shutil.which("apt-get") else []
        return missing + rootless if missing else []

    def why_unusable(self, *, to_build: bool) -> str:
        if missing := self.missing_packages():
            return f"{missing[0]} is not installed"
        result = capture(self._command("info"), timeout=STORE_LOCK_SECONDS)
        return "" if result.ok else result.error_line

    def version(self) -> str:
        return self._ask("version", "--format={{.Client.Version}}")

    @cached_property
    def _info(self) -> Any:
        return json.loads(self._ask("info", "--format=json"))

    def storage_folder(self) -> Path:
        return Path(self._info["store"]["graphRoot"])

    @property
    def _runtime(self) -> str:
        return "runc" if has_hybrid_cgroups() else str(self._info["host"]["ociRuntime"]["path"])

    def run_flags(self) -> Sequence[str]:
        return self._quirks

    @cached_property
    def aio_profile(self) -> str | None:
        default = Path(self._info["host"]["security"]["seccompProfilePath"])
        if not (self._is_local and default.is_file()):
            return None
        profile = json.loads(default.read_bytes())
        denials = [rule for rule in profile["syscalls"] if _AIO_CALL in rule["names"] and rule["action"] != _ALLOW]
        for rule in denials:
            rule["names"].remove(_AIO_CALL)
        profile["syscalls"].append({"names": [_AIO_CALL], "action": _ALLOW})
        return json.dumps(profile) if denials else None

    def _command(self, *arguments: str) -> list[str]:
        return ["podman", *arguments]

    def _build_command(self) -> list[str]:
        return self._command("build", *self._quirks, "--layers", "--force-rm", "--pull-never", "--http-proxy=false")

    def _own_build(self, name: str, context: Path) -> tuple[list[str], list[str]]:
        if not self._is_local:
            return [], []
        removal = buildah.removal_command(self.storage_folder(), self._runtime, name)
        return [buildah.mark_flag(name, context / "Containerfile")], removal

    def _clear_abandoned(self) -> None:
        super()._clear_abandoned()
        if self._is_local:
            buildah.remove_working_containers(self.storage_folder(), self._runtime, leases.is_abandoned)

    def _registry_flags(self, reference: str) -> list[str]:
        # Docker allows plain HTTP on loopback by itself.
        return ["--tls-verify=false"] if Reference.parse(reference).is_on_loopback else []

    def _shared_memory_flag(self) -> str:
        # Newer releases make their own /dev/shm read-only under --read-only-tmpfs=false.
        return f"--tmpfs=/dev/shm:rw,mode=1777,size={SHARED_MEMORY}"

    def _sandbox_flags(self, sandbox: Sandbox) -> list[str]:
        flags = [*super()._sandbox_flags(sandbox), "--http-proxy=false", "--image-volume=ignore"]
        # Podman would supply an account and more scratch space, hiding faults that Docker and Kubernetes show.
        return [*flags, "--passwd=false", "--read-only-tmpfs=false"] if sandbox is Sandbox.STRICT else flags

    def _remove_container(self) -> list[str]:
        return [*super()._remove_container(), "--time=0"]
