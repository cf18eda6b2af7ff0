import json
import time

import pytest

from tests.support.gateway import gateway_to
from tests.support.token_service import LOGIN


@pytest.fixture
def gateway(hosted, monkeypatch):
    """In front of the hosted registry, with a saved login and no waiting between tries."""
    with gateway_to(hosted) as running:
        (hosted.folder / "auth.json").write_text(json.dumps({"auths": {running.host: {"auth": LOGIN}}}))
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        yield running
