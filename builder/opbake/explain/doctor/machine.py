"""The engine, the disk and the cards."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from opbake.host.engines import ENGINES, Engine
from opbake.model.accelerators import ACCELERATORS, Accelerator
from opbake.model.checks import Check, Finding, failed, passed, skipped, warned


def engine_checks(only: str | None) -> Iterator[Check]:
    engines = [ENGINES[name]() for name in ([only] if only else ENGINES)]
    reasons = [engine.why_unusable(to_build=True) for engine in engines]
    for engine, reason in zip(engines, reasons, strict=True):
        if not reason:
            flags = f", with {' '.join(engine.run_flags())}" if engine.run_flags() else ""
            yield Check.of("engine", None, passed(f"{engine.name} {engine.version()} works{flags}."))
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
    with_cards = (each for each in ACCELERATORS.values() if each.device_files)
    findings = [finding for each in with_cards if (finding := _cards(each, torch_toolkits, root))]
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
    if toolkit and major.isdigit() and int(major) < (oldest := accelerator.oldest_driver(toolkit)):
        fix = f"The installed torch is for {toolkit}, which needs driver {oldest}. Upgrade, or use an older build."
        return warned(message, fix)
    return passed(message)
