"""Checks of this machine. They read, and compile in scratch folders; they change nothing."""

from dataclasses import asdict, dataclass

from opbake.explain.doctor import machine, toolchain
from opbake.model.checks import Check, Status


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]
    toolchain: toolchain.Toolchain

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
    found = toolchain.Toolchain.of(python)
    return Diagnosis([*machine.engine_checks(engine), *machine.device_checks(found.wanted), *found.checks()], found)
