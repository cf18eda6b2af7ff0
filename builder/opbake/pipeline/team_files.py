"""The team's own files in a build context, by their places there."""

from pathlib import Path

from opbake.guest.protocol import LocalSource
from opbake.host.trees import files_of
from opbake.model.packages import LocalPackage
from opbake.model.target import Target

STEPS_CONTEXT = "team"
LOCAL_PACKAGES = "local"


def place_of(package: LocalPackage) -> str:
    return f"{LOCAL_PACKAGES}/{package.name}" + ("" if package.path.is_dir() else f"/{package.path.name}")


def local_request(package: LocalPackage, target: Target) -> LocalSource:
    env = {name: value for name, value in target.env.items() if name.startswith("SETUPTOOLS_SCM_")}
    return LocalSource(package.name, place_of(package), env)


def team_files(target: Target) -> dict[str, Path]:
    trees = {place_of(each): files_of(each.path) for each in target.local_sources}
    if target.containerfile:
        path = target.containerfile.path
        own_ignore_files = [path.with_name(f"{path.name}.{kind}") for kind in ("containerignore", "dockerignore")]
        trees[STEPS_CONTEXT] = {"": path.parent.resolve()} | files_of(path.parent, own_ignore_files)
    return {f"{place}/{name}".rstrip("/"): path for place, files in trees.items() for name, path in files.items()}
