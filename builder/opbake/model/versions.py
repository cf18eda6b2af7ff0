"""Version numbers as the matrix writes them."""


def major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def full_version(version: str) -> str:
    """Spell a version with three parts: `2.10` names the release 2.10.0."""
    return f"{version}.0" if version.count(".") == 1 else version
