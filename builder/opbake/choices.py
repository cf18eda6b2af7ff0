"""The values of options. They stand apart so that `--help` imports nothing heavy."""

from enum import StrEnum


class EngineName(StrEnum):
    PODMAN = "podman"
    DOCKER = "docker"


class Pull(StrEnum):
    MISSING = "missing"
    ALWAYS = "always"
    NEVER = "never"


class Required(StrEnum):
    """The proof that an op must reach."""

    LOADED = "loaded"
    COMPUTED = "computed"
    SOAKED = "soaked"
