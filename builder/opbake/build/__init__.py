"""From a target to a tagged image."""
