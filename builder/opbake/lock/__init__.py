"""Pinning what a target installs, and moving the pins."""

from opbake.lock.format import Lock
from opbake.lock.store import LockFolder

__all__ = ["Lock", "LockFolder"]
