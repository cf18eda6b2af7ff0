"""Slow, as the engines try again by themselves for most of a minute."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.releases import digests, moving


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_registry_that_stops_in_the_middle_of_a_push(registry, built, push, comes_back, monkeypatch):
    old = digests(push(built("old")))
    results = built(payload=random.randbytes(40 << 20))
    if not comes_back:
        monkeypatch.setattr("opbake.host.registry.retrying.retrying.__defaults__", (1,))
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(push, results)
        while not registry.is_receiving():
            assert not pushing.done()
        registry.stop()
        if comes_back:
            time.sleep(1)
            registry.start()
        results = pushing.result()
    if not comes_back:
        registry.start()
    assert all(each.ok for each in results) == comes_back
    assert moving(registry) == (digests(results) if comes_back else old)
