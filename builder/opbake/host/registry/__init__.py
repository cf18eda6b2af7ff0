"""Manifests and tags in a registry. The engines transfer layers; moving a tag needs no engine."""

from opbake.host.registry.faults import push_error
from opbake.host.registry.repository import Manifest, Repository

__all__ = ["Manifest", "Repository", "push_error"]
