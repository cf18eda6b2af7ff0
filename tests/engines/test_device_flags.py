"""Each vendor's flags on a real engine that has no card."""

import os
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox
from opbake.model.accelerators import ACCELERATORS
from opbake.model.errors import Unavailable
from opbake.verify.cards import attach_device
from opbake.verify.runners import ImageRunner
from tests.support.images import shell
from tests.support.processes import containers_of


@pytest.mark.parametrize(("name", "named"), [("cuda", "gpu"), ("rocm", "/dev/kfd"), ("gaudi", "habana")])
def test_with_no_card_the_engines_reason_is_passed_on(engine, base, name, named):
    accelerator = ACCELERATORS[name]
    if any(Path("/").glob(accelerator.device_files)):
        pytest.skip("This machine has such a card.")
    # `true` would succeed, so only the hand-over can fail.
    with pytest.raises(Unavailable) as lack:
        attach_device(ImageRunner(engine, engine.inspect(base), "true", Sandbox.STRICT), accelerator)
    reason = lack.value.message.partition(": ")[2]
    assert (lack.value.code, named in reason, "unknown flag" in reason) == ("no-device", True, False), reason
    assert containers_of(engine, os.getpid()) == []


def test_shared_memory_is_large_and_writable(engine, base):
    assert shell(engine, base, "touch /dev/shm/x; df --output=size -BG /dev/shm").split()[-1] == "8G"
