"""One file for each target that pins what its build installs."""

from opbake.locks.model import Lock
from opbake.locks.store import LockFolder

__all__ = ["Lock", "LockFolder"]
