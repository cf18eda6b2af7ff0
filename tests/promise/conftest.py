"""One real CPU image for these tests. It is kept as localhost/opbake:full-promise, so a second run finds its layers."""

import json

import pytest

from opbake.host.engines import pick_engine
from tests.support.builds import CPU, build

CONFIG = {
    "train_micro_batch_size_per_gpu": "auto",
    "optimizer": {"type": "Adam"},
    "zero_optimization": {"stage": 1, "offload_optimizer": {"device": "cpu"}},
    "comet": {"enabled": False, "api_key": "the-teams-token"},
}
TARGET = CPU | {
    "ops": ["fused_adam", "async_io"],
    "configs": ["ds.json"],
    "checks": [{"name": "smoke: $HOME", "run": 'test ! -e "/broken by a step"'}],
}


@pytest.fixture(scope="session")
def builder():
    return pick_engine()


@pytest.fixture(scope="session")
def build_with(builder, tmp_path_factory):
    def report(name, files, status=0, **keys):
        folder = tmp_path_factory.mktemp(name)
        for path, text in {"ds.json": json.dumps(CONFIG), **files}.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        return build(builder, folder, name, TARGET | keys, status)

    return report


@pytest.fixture(scope="session")
def cpu(build_with):
    return build_with("promise", {})
