import subprocess
import uuid

import pytest

from opbake.host.engines import pick_engine
from tests.support.images import debian


@pytest.fixture(scope="session")
def base(engine):
    # A second bootstrap would take a minute. The full suite has each engine make its own.
    if (first := pick_engine()).name != engine.name:
        archive = subprocess.check_output([first.name, "save", debian(first, "bookworm")])
        subprocess.run([engine.name, "load"], input=archive, check=True)
    return debian(engine, "bookworm")


@pytest.fixture
def unique(engine):
    """A target's name whose image is removed afterwards."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    subprocess.run([engine.name, "rmi", "--force", f"localhost/opbake:{name}"], capture_output=True)
