"""Applying a target's `Routes` to the machine's indexes. Locking and installing both go through this package."""
