"""An expectation on its way through a Containerfile and a real engine."""

from dataclasses import replace

from opbake.model.packages import UserCheck
from opbake.pipeline.render.quoting import assignments
from opbake.verify.expectation import Expectation, expectation_labels
from tests.support.images import build_image
from tests.support.pinned import TARGETS

AWKWARD = """echo "$HOME ${PATH:-x}" 'it'"'"'s' `id` \\ \\\\" <<END # caf\u00e9\n\tFROM scratch \\\nEND  """


def test_long_and_awkward_text_is_read_back_from_a_derived_image(engine, base):
    checks = tuple(UserCheck(f"{number}: {AWKWARD}", ("sh", "-ec", AWKWARD * 500)) for number in range(7))
    target = replace(TARGETS["cpu"], checks=checks)
    labels = expectation_labels(target)
    assert sum(map(len, labels.values())) > 300_000
    image = build_image(engine, f"FROM {base} AS ours\nLABEL {assignments(labels)}\nFROM ours\nENV DERIVED=1")
    assert Expectation.of_labels(image.labels) == Expectation.of_target(target)
