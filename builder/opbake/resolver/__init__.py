"""Asking the package indexes and registries what a target should pin."""
