"""Manifests and tags in a registry. The engines transfer layers; moving a tag needs no engine."""

from opbake.host.registry.repository import Manifest, Repository

__all__ = ["Manifest", "Repository"]
