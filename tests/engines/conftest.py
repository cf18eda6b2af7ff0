import subprocess
import uuid

import pytest

from tests.support.images import debian


@pytest.fixture(scope="session")
def base(engine):
    return debian(engine, "bookworm")


@pytest.fixture
def unique(engine):
    """A target's name whose image is removed afterwards."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    subprocess.run([engine.name, "rmi", "--force", f"localhost/opbake:{name}"], capture_output=True)
