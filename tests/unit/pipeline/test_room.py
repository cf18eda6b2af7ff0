"""A first build that cannot fit stops before it pulls anything. The engine and the free space are stand-ins."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from opbake.cli.output.progress import Progress
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.pipeline import bases
from opbake.pipeline.log import BuildLog
from tests.support.pinned import TARGETS

ROCM, CUDA = TARGETS["rocm"], TARGETS["cuda"]


@pytest.fixture
def acquire(monkeypatch, tmp_path):
    def run(target, gigabytes, images=(), *, is_local=True):
        engine = SimpleNamespace(storage_folder=lambda: tmp_path, is_local=is_local, architecture="amd64")
        engine.inspect = lambda name: SimpleNamespace(architecture="amd64") if name in images else None
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=gigabytes * 1e9))
        monkeypatch.setattr(bases, "ensure_image", lambda name, *_: run.pulled.append(name))
        with BuildLog(Path(os.devnull), Progress("test"), str) as log:
            return bases.acquire_bases(target, None, engine, Pull.MISSING, log)

    run.pulled = []
    return run


@pytest.mark.parametrize("images", [(), (ROCM.base,)])
def test_rocm_does_not_start_on_a_hosted_runners_disk(acquire, images):
    with pytest.raises(Unavailable, match=r"45\.0 GB free, and a first build needs 60 GB") as raised:
        acquire(ROCM, 45, images)
    assert (raised.value.code, "BUILD_RUNNER" in raised.value.fix, acquire.pulled) == ("disk-full", True, [])


def test_a_build_that_may_fit_goes_on(acquire):
    assert acquire(CUDA, 45)
    assert acquire(ROCM, 61)
    assert acquire(ROCM, 5, ROCM.bases)
    assert acquire(CUDA, 5, ("localhost/opbake-debian:bookworm",))
    assert acquire(ROCM, 5, is_local=False)
