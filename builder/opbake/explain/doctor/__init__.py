"""Checks of this machine. They read, and compile in scratch folders; they change nothing."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from opbake.explain.doctor.toolchain import Toolchain
from opbake.host.engines import ENGINES, Engine
from opbake.model.accelerators import ACCELERATORS, Accelerator
from opbake.model.checks import Check, Finding, Status, failed, passed, skipped, warned


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]
    toolchain: Toolchain

    @property
    def ok(self) -> bool:
        return all(check.status is not Status.FAIL for check in self.checks)

    def as_json(self) -> dict[str, object]:
        chosen = self.toolchain.chosen
        return {
            "ok": self.ok,
            "checks": [asdict(check) for check in self.checks],
            "toolkits": [
                {
                    "kind": toolkit.title,
                    "version": toolkit.version,
                    "home": str(toolkit.home),
                    "chosen": toolkit is chosen,
                }
                for toolkit in self.toolchain.toolkits
            ],
            "exports": self.toolchain.export_lines(),
            "wheel_command": self.toolchain.wheel_command or None,
        }


def diagnose(engine: str | None, python: str) -> Diagnosis:
    found = Toolchain.of(python)
    return Diagnosis([*engine_checks(engine), *device_checks(found.wanted), *found.checks()], found)


def engine_checks(only: str | None) -> Iterator[Check]:
    engines = [kind() for name, kind in ENGINES.items() if not only or name == only]
    reasons = [engine.why_unusable(to_build=True) for engine in engines]
    for engine, reason in zip(engines, reasons, strict=True):
        if not reason:
            flags = f", with {' '.join(engine.run_flags())}" if engine.run_flags() else ""
            yield Check.of(
                "engine", None, passed(f"{engine.name} {engine.version()} works on {engine.architecture}{flags}.")
            )
            yield Check.of("disk", None, _disk(engine))
        elif all(reasons):
            fix = "To build images, install or start Podman or Docker. `opbake wheel` needs neither."
            yield Check.of("engine", None, failed(f"{engine.name} is not usable: {reason}", fix))
        else:
            yield Check.of("engine", None, skipped(f"{engine.name} is not usable: {reason}"))


def _disk(engine: Engine) -> Finding:
    folder = engine.storage_folder()
    try:
        free = shutil.disk_usage(folder).free
    except OSError:
        return skipped(f"{engine.name} keeps its images in {folder}, which is not on this machine.")
    message = f"{free / 1e9:.0f} GB are free in {folder}."
    if free < Accelerator.build_gigabytes * 1e9:
        return warned(message, f"A GPU image needs about {Accelerator.build_gigabytes} GB to build.")
    return passed(message)


def device_checks(torch_toolkits: Mapping[str, str], root: Path = Path("/")) -> list[Check]:
    with_cards = [accelerator for accelerator in ACCELERATORS.values() if accelerator.device_files]
    findings = list(filter(None, (_cards(accelerator, torch_toolkits, root) for accelerator in with_cards)))
    none = skipped("No accelerator was found. Building and verifying need none.")
    return [Check.of("device", None, finding) for finding in findings or [none]]


def _cards(accelerator: Accelerator, torch_toolkits: Mapping[str, str], root: Path) -> Finding | None:
    count = len(list(root.glob(accelerator.device_files)))
    if not count:
        return None
    version_file = root / "sys/module" / accelerator.kernel_module / "version"
    driver = version_file.read_text().strip() if version_file.exists() else "of unknown version"
    message = f"{count} {accelerator.name} device(s), with the {accelerator.kernel_module} driver {driver}."
    toolkit, major = torch_toolkits.get(accelerator.torch_toolkit), driver.split(".")[0]
    oldest = accelerator.oldest_driver(toolkit) if toolkit else 0
    if major.isdigit() and int(major) < oldest:
        fix = f"The installed torch is for {toolkit}, which needs driver {oldest}. Upgrade, or use an older build."
        return warned(message, fix)
    return passed(message)
