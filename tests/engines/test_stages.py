"""Staged builds and the layer cache, on real engines and a real registry. Small steps stand in for opbake's own."""

import subprocess
import uuid
from dataclasses import replace

import pytest

from opbake.cli.output.progress import Progress
from opbake.host.engines import Sandbox
from opbake.host.settings import Settings
from opbake.model.errors import Failed
from opbake.model.references import Reference
from opbake.pipeline.builder import Builder
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import Sharing
from opbake.pipeline.stages.plan import Mount, Origin, Plan, Stage, Step
from opbake.pipeline.stages.registry_cache import RegistryCache
from tests.support.images import shell


def stage(name, parent, *lines, files=(), needs=(), is_shared=True):
    step = Step("copy", files=files, mounts=tuple(Mount(needed, "/", "/") for needed in needs))
    text = "\n".join([f"FROM {parent} AS {name}", *lines, ""])
    return Stage(name, parent, (step,), is_shared, has_fixed_times=name not in ("system", "final"), text=text)


def small_plan(base, torch, compile, system):
    compare = "RUN --mount=type=bind,from=torch,source=/,target=/borrowed cmp /borrowed/installed /installed"
    install = ("COPY --from=compile /compiled /", compare)
    stages = [
        stage("torch", base, "COPY torch /", "RUN cat /proc/sys/kernel/random/uuid > /installed", files=("torch",)),
        stage("compile", "torch", f"RUN {compile}", is_shared=False),
        stage("system", "torch", f"RUN {system}"),
        stage("packages", "system", *install, needs=("compile", "torch"), is_shared=False),
        stage("final", "packages", "LABEL built=yes", is_shared=False),
    ]
    return Plan({stage.name: stage for stage in stages}, {"torch": torch})


@pytest.fixture
def build(engine, base, tmp_path):
    builder = Builder(engine, Settings({}, {}, ()), ObjectStore.at(tmp_path / "objects"))

    def run(torch, sharing=Sharing(), compile="touch /compiled", system="touch /system"):  # noqa: B008
        with BuildLog(tmp_path / "log", Progress("test"), str) as log:
            return builder.build(small_plan(base, torch, compile, system), tmp_path, log, sharing), log

    return run


def forget(engine, stages, repository):
    subprocess.run([engine.name, "rmi", *(f"{repository}:cache-{key}" for key in stages)], capture_output=True)


def test_a_build_starts_from_the_last_release_and_never_from_a_stale_stage(engine, build, registry):
    registry.log_in(engine)
    repository, torch = Reference.parse(f"{registry.host}/release"), str(uuid.uuid4())
    first, _ = build(torch, Sharing((repository,), repository))
    cache = RegistryCache(repository, engine)
    for key, image in first.stages.items():
        cache.push(key, image)
    assert (cache.fault, len(registry.tags("release"))) == ("", 2)

    bump, log = build(torch, Sharing((repository,), repository), compile="echo new > /compiled")
    assert (log.notes, bump.stages) == (["these stages came from the registry: torch, system"], {})
    installed = shell(engine, first.image.id, "cat /installed", Sandbox.AS_ROOT)
    assert shell(engine, bump.image.id, "cat /installed /compiled", Sandbox.AS_ROOT) == f"{installed}\nnew"

    _, log = build(f"{torch} patched", Sharing((repository,)))
    assert log.notes == []
    forget(engine, first.stages, repository)


def test_the_build_after_a_push_installs_nothing_again(engine, build, registry):
    registry.log_in(engine)
    repository, torch = Reference.parse(f"{registry.host}/release"), str(uuid.uuid4())
    first, _ = build(torch, Sharing((repository,), repository))
    for key, image in first.stages.items():
        RegistryCache(repository, engine).push(key, image)
    edited, _ = build(torch, compile="echo new > /compiled")
    assert shell(engine, edited.image.id, "cat /installed") == shell(engine, first.image.id, "cat /installed")
    forget(engine, first.stages, repository)


def test_a_stage_whose_push_failed_is_offered_again(engine, build, registry):
    registry.log_in(engine)
    repository, torch = Reference.parse(f"{registry.host}/release"), str(uuid.uuid4())
    first, _ = build(torch, Sharing((repository,), repository))
    # These names are what such a push leaves in Docker's store.
    for key, image in first.stages.items():
        engine.tag(image.id, f"{repository}:cache-{key}")
    second, _ = build(torch, Sharing((repository,), repository))
    assert second.stages.keys() == first.stages.keys()
    forget(engine, first.stages, repository)


def test_a_cache_that_cannot_be_reached_gives_one_warning(build, registry):
    registry.stop()
    built, log = build("torch", Sharing((Reference.parse(f"{registry.host}/release"),)))
    assert built.image.labels["built"] == "yes"
    assert [note.split(",")[0] for note in log.notes] == ["warning: the layer cache cannot be read"]


def test_a_failed_stage_ends_the_one_beside_it_and_its_own_error_is_shown(build):
    failing = "sleep 1; echo '[opbake] compiling'; echo 'a.cu: error: broken'; echo '[opbake:failed]'; false"
    with pytest.raises(Failed) as raised:
        build("torch", compile=failing, system="echo 'E: only noise'; sleep 3000")
    assert (raised.value.message, "while compiling" in raised.value.fix) == ("a.cu: error: broken", True)


def test_a_finished_wheel_is_kept_when_a_later_step_fails_and_serves_over_other_stages(
    engine, base, registry, tmp_path
):
    registry.log_in(engine)
    repository = Reference.parse(f"{registry.host}/release")
    builder = Builder(engine, Settings({}, {}, ()), ObjectStore.at(tmp_path / "objects"))
    wheel = stage("wheel-kernels", "scratch", "COPY --from=compile /built /built", needs=("compile",))
    wheel = replace(wheel, origin=Origin(str(uuid.uuid4()), ()))

    def run(compile, install):
        final = stage("final", base, "COPY --from=wheel-kernels /built /", f"RUN {install}", needs=(wheel.name,))
        stages = [stage("compile", base, f"RUN {compile}", is_shared=False), wheel, replace(final, is_shared=False)]
        with BuildLog(tmp_path / "log", Progress("test"), str) as log:
            plan = Plan({stage.name: stage for stage in stages}, {})
            return builder.build(plan, tmp_path, log, Sharing((repository,), repository))

    with pytest.raises(Failed):
        run("echo first > /built", install="false")
    assert len(registry.tags("release")) == 1
    assert shell(engine, run("false", install="true").image.id, "cat /built") == "first"
