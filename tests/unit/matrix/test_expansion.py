"""What holds for the expansion of any matrix."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.matrix import load_matrix
from opbake.model.problems import InvalidFile

VALUES = {
    "deepspeed": ["0.15.2", "0.18.9", "0.20.2", "0.20.3"],
    "torch": ["2.9.1", "2.10.0", "2.13.0"],
    "python": ["3.9", "3.10", "3.12"],
}
AXES = {key: st.sampled_from(each) | st.lists(st.sampled_from(each), min_size=1) for key, each in VALUES.items()}


def listed(value):
    return value if isinstance(value, list) else [value]


@given(st.fixed_dictionaries(AXES), st.fixed_dictionaries({}, optional=AXES), st.data())
def test_the_targets_are_the_product_less_the_exclusions(defaults, own, data):
    axes = defaults | own
    picks = {key: st.sampled_from(listed(axes[key])) for key in VALUES}
    exclusions = data.draw(st.lists(st.fixed_dictionaries({}, optional=picks).filter(bool), max_size=3))
    product = (
        dict(zip(VALUES, each, strict=True)) for each in itertools.product(*(listed(axes[key]) for key in VALUES))
    )
    wanted = {tuple(each.values()) for each in product if not any(rule.items() <= each.items() for rule in exclusions)}
    matrix = {
        "version": 1,
        "defaults": defaults | {"base": "debian:12"},
        "targets": {"cpu": own | {"exclude": exclusions}},
    }

    if not wanted:
        with pytest.raises(InvalidFile, match="drops every combination"):
            load_matrix(Path("matrix.yaml"), json.dumps(matrix))
        return
    targets = load_matrix(Path("matrix.yaml"), json.dumps(matrix)).targets
    assert sorted((str(each.deepspeed), each.torch, each.python) for each in targets) == sorted(wanted)
    assert len({each.id for each in targets}) == len(wanted)
    assert {each.id.count("-") for each in targets} == {sum(isinstance(value, list) for value in axes.values())}
