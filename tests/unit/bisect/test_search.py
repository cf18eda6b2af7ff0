"""The search, on sets of numbers that stand for changes."""

import contextlib
import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.bisect.search import Search


class NotRepeated(Exception):
    pass


def search(count, is_broken, needs=None):
    """Return the answer, and the builds that it took, with those of the two ends."""
    builds = [frozenset(), frozenset(range(count))]

    def trial_of(steps):
        return frozenset(steps).union(*(trial_of((needs or {}).get(step, ())) for step in steps))

    def build(trial):
        builds.append(trial)
        return is_broken(trial)

    @functools.cache
    def breaks(trial):
        return bool(trial) if trial in builds[:2] else build(trial)

    def confirm(trial):
        if not build(trial):
            raise NotRepeated

    return set(Search(trial_of, breaks, confirm).smallest(range(count))), builds


@pytest.mark.parametrize(("count", "most"), [(1, 3), (2, 4), (20, 8), (21, 8), (32, 8), (100, 10)])
def test_one_culprit_takes_few_builds_wherever_it_is(count, most):
    for culprit in range(count):
        found, builds = search(count, lambda trial, culprit=culprit: culprit in trial)
        assert (found, len(builds) <= most) == ({culprit}, True)


@given(st.integers(0, 19), st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=12))
def test_steps_that_need_others_cost_no_more(culprit, pairs):
    needs = {}
    for pair in pairs:
        if min(pair) != max(pair):
            needs.setdefault(max(pair), []).append(min(pair))
    found, builds = search(20, lambda trial: culprit in trial, needs)
    assert (found, len(builds) <= 8) == ({culprit}, True)


@given(st.lists(st.frozensets(st.integers(0, 19), min_size=1, max_size=3), min_size=1, max_size=3))
def test_the_answer_breaks_and_has_nothing_to_spare(faults):
    found, _ = search(20, lambda trial: any(fault <= trial for fault in faults))
    assert found in faults
    assert not any(fault < found for fault in faults)


@given(st.permutations(range(20)))
def test_a_step_that_only_ends_another_failure_is_not_blamed(order):
    culprit, hides, mends = order[:3]
    found, _ = search(20, lambda trial: culprit in trial and (hides not in trial or mends in trial))
    assert found == {culprit}


@given(st.integers(0, 19), st.integers(1, 6))
def test_one_false_failure_is_never_the_answer(culprit, unlucky):
    tried = []

    def is_broken(trial):
        tried.append(trial)
        return culprit in trial or len(tried) == unlucky

    with contextlib.suppress(NotRepeated):
        assert search(20, is_broken)[0] == {culprit}
