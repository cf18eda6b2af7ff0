"""Real builds. Their images are kept as localhost/opbake:full-*, so that a second run finds its layers."""

import pytest

from opbake.host.engines import pick_engine
from tests.support.builds import CPU, CUDA, build


@pytest.fixture(scope="session")
def builder():
    return pick_engine()


@pytest.fixture(scope="session")
def cpu(builder, tmp_path_factory):
    return build(builder, tmp_path_factory.mktemp("cpu"), "cpu", CPU)


@pytest.fixture(scope="session")
def cuda(builder, tmp_path_factory):
    return build(builder, tmp_path_factory.mktemp("cuda"), "cuda", CUDA)
