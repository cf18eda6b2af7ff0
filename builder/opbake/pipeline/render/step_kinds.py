"""The steps that opbake's stages are made of. `skeleton.j2` has the instructions for each kind."""

from collections.abc import Sequence

from opbake.pipeline.stages.plan import Mount, Step

ROOT = "/opt/opbake"


def copy(folder: str, *names: str) -> Step:
    """Copy files from a folder of the context to the folder of that name under ROOT."""
    return Step("copy", (f"{ROOT}/{folder}/",), files=tuple(f"{folder}/{name}" for name in names))


def copy_folder(folder: str) -> Step:
    return Step("copy", (f"{ROOT}/{folder}",), files=(folder,))


def copy_from(stage: str, source: str, destination: str | None = None) -> Step:
    """Copy from another stage. Both paths are relative to ROOT, and are the same unless both are given."""
    return Step("copy-from", mounts=(Mount(stage, f"{ROOT}/{source}", f"{ROOT}/{destination or source}"),))


def system(*arguments: str) -> Step:
    """Run a command of `system.sh`."""
    return Step("system", arguments)


def guest(module: str, request: str, tools: str = "tools", mounts: Sequence[Mount] = ()) -> Step:
    """Run a module of `guest.steps` on a request, with uv mounted from the stage `tools`."""
    uv = Mount(tools, f"{ROOT}/tools", f"{ROOT}/tools")
    return Step("guest", (module,), files=(f"steps/{request}.json",), mounts=(uv, *mounts))


def copy_guest(*modules: str) -> list[Step]:
    """Copy only these modules of `guest.steps`, so that a change to any other leaves the stage alone."""
    names = [f"{module}.py" for module in modules]
    shared = [copy("guest", "__init__.py", "protocol.py"), copy_folder("guest/indexes")]
    return [*shared, copy("guest/steps", "__init__.py", *names)]


# Podman waits for a stage, and notices that it has changed, only if it is copied from. A mount is not enough.
# So the two functions below each copy a small file from the stage that later steps mount.


def copy_installer(tools: str) -> list[Step]:
    return [
        copy_from(tools, "tools.ready"),
        *copy_guest("install", "installed", "jobs", "reproducible", "uv"),
    ]


def install_built(stage: str, requests: Sequence[str] = ()) -> list[Step]:
    """Install the wheels that a stage has built, in one layer for each request. The default is the stage's own."""
    wheels = Mount(stage, f"{ROOT}/built", f"{ROOT}/built")
    installs = [guest("install", request, mounts=[wheels]) for request in requests or [stage]]
    return [copy_from(stage, "built.txt", f"steps/{stage}.txt"), *installs]
