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


class Promote(StrEnum):
    """Whose release tags `build --push` moves."""

    ALL = "all"
    PASSED = "passed"
    NONE = "none"


class CiService(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"
