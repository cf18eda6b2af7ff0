"""The `locks/` folder beside the matrix."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from opbake.host.files import read_text, write_atomically
from opbake.lock.format import FORMAT_VERSION, Lock
from opbake.matrix import Matrix
from opbake.model.errors import BadInput
from opbake.model.target import Target

_MAX_LOCK_BYTES = 16 << 20


def read_lock(path: Path) -> Lock:
    try:
        fields = json.loads(read_text(path, _MAX_LOCK_BYTES))
        if isinstance(fields, dict) and isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
            message = f"{path} has format version {fields['version']}, and this opbake reads {FORMAT_VERSION}."
            raise BadInput("invalid-lock", message, "Upgrade opbake.")
        return Lock.model_validate(fields)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    fix = "Restore it from git, or delete it and run `opbake lock`."
    raise BadInput("invalid-lock", f"{path} is damaged ({reason}).", fix)


@dataclass(frozen=True)
class LockFolder:
    folder: Path

    @classmethod
    def of(cls, matrix: Matrix) -> "LockFolder":
        return cls(matrix.folder / "locks")

    def path(self, target: Target) -> Path:
        return self.folder / target.id

    def read(self, target: Target) -> Lock | None:
        path = self.path(target)
        return read_lock(path) if path.exists() else None

    def write(self, target: Target, lock: Lock) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path(target), lock.text().encode())
