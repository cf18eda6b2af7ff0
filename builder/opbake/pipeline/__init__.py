"""From a target to a tagged image: render, build, verify, and reuse what has not changed."""
