"""Manifests and tags in a registry. Layers are the engines' business, so moving a tag needs no engine."""

from opbake.host.registry.repository import Manifest, Repository

__all__ = ["Manifest", "Repository"]
