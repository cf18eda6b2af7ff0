import os
import shutil

import pytest
from hypothesis import settings

from opbake.host.engines import ENGINES, pick_engine
from opbake.model.errors import Unavailable
from tests.support.daemon import private_dockerd
from tests.support.registry import hosted_registry, running_registry
from tests.support.releases import built, push  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["OPBAKE_PULL"] = "never"
os.environ.pop("OPBAKE_ENGINE", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("full", "promise"):
            item.add_marker(pytest.mark.slow)
        # Tests on engines count containers, so one worker runs them all while the other takes the unit tests.
        if item.path.parent.name in ("engines", "full", "promise"):
            item.add_marker(pytest.mark.xdist_group("engines"))


def _unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs both engines: {reason}")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def podman():
    # One engine may be absent, outside CI. Both may not.
    try:
        pick_engine()
    except Unavailable as error:
        pytest.fail(f"{error.message} {error.fix}")
    engine = ENGINES["podman"]()
    if reason := engine.why_unusable(to_build=True):
        _unavailable(reason)
    return engine


@pytest.fixture(scope="session")
def docker():
    engine = ENGINES["docker"]()
    reason = engine.why_unusable(to_build=True)
    if not reason:
        yield engine
        return
    if not (shutil.which("dockerd") and os.geteuid() == 0):
        _unavailable(f"Docker: {reason}")
    with private_dockerd() as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", host)
        if reason := engine.why_unusable(to_build=True):
            _unavailable(f"Docker: {reason}")
        yield engine


@pytest.fixture(scope="session", params=list(ENGINES))
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def registry(tmp_path_factory, monkeypatch):
    with running_registry(tmp_path_factory.mktemp("registry"), monkeypatch) as running:
        yield running


@pytest.fixture
def hosted(request, tmp_path_factory, monkeypatch):
    """A registry behind TLS and token auth."""
    # With the containerd store, Docker trusts only the system's CAs for a token service.
    tls = "engine" not in request.fixturenames
    with hosted_registry(tmp_path_factory.mktemp("hosted"), monkeypatch, tokens_over_tls=tls) as running:
        yield running
