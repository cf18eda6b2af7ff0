"""What counts as the failure, what does not, and how a bisection ends."""

import pytest

from opbake.explain import Cause
from opbake.model.checks import Check, failed, passed
from opbake.model.errors import Failed
from opbake.verify.verdict import Verdict

OFFLINE = Failed("index-unavailable", "A package index cannot be read.", "Check the network.")
FOUND = {"c": ("1.0", "2.0")}


@pytest.fixture
def bumped(team):
    team.bump(["a", "b", "c", "d"])
    return team


def has_new_c(image):
    return image["c"] == "2.0"


def raising(exception):
    check = Check.of("user", None, failed(f"trains: it exited 1. Its last lines:\n{exception}", "Mend it."))
    return Verdict({}, (check,), causes=(Cause("python-exception", 1, exception, "It raised.", "Read it."),))


def stop_code(ran):
    assert (ran.json["ok"], ran.json["culprits"]) == (False, [])
    return ran.status, ran.json["error"]["code"]


@pytest.mark.slow
def test_it_stops_at_a_wrong_end_and_looks_again_the_next_time(bumped):
    assert stop_code(bumped.bisect(lambda image: True)) == (1, "good-end-fails")
    assert stop_code(bumped.bisect(lambda image: False)) == (1, "bad-end-passes")
    assert len(bumped.builds.images) == 3
    assert "No culprit was found" in bumped.bisect(lambda image: False, "--markdown").stdout


@pytest.mark.slow
def test_it_goes_on_after_an_interruption_or_an_outage_and_not_after_another_test(bumped):
    def interrupted(image):
        if len(bumped.builds.images) == 3:
            raise KeyboardInterrupt
        return has_new_c(image)

    assert bumped.bisect(interrupted).status == 130
    assert stop_code(bumped.bisect(lambda image: OFFLINE)) == (3, "download-failed")
    bumped.builds.images.clear()
    ran = bumped.bisect(lambda image: OFFLINE if len(bumped.builds.images) == 1 else has_new_c(image))
    assert [found["name"] for found in ran.json["culprits"]] == ["c"]
    assert [trial["resumed"] for trial in ran.json["trials"]] == [True, True, False, False, False]
    ran = bumped.bisect(has_new_c, "--run=python3 -c 'import c'", "--device", "--json")
    assert not any(trial["resumed"] for trial in ran.json["trials"])
    (check,) = bumped.builds.targets[-1].checks
    assert (check.command[-1], check.device) == ("python3 -c 'import c'", True)


@pytest.mark.slow
def test_another_failure_is_not_taken_for_that_of_the_bad_end(bumped):
    def other_exception(image):
        if has_new_c(image):
            return raising("ImportError: cannot import name 'x' from 'c'")
        return raising("ConnectionError: no route") if len(bumped.builds.images) == 3 else False

    def other_check(image):
        if has_new_c(image) or image["a"] == "1.0":
            return has_new_c(image)
        packages = Check.of("packages", None, failed("a does not import.", "Mend it."))
        return Verdict({}, (packages, Check.of("user", None, passed("trains: it exited 0."))))

    assert bumped.culprits(other_exception) == FOUND
    ran = bumped.bisect(other_check, "--run=true", "--json")
    assert [found["name"] for found in ran.json["culprits"]] == ["c"]
    assert "fails elsewhere" in [trial["result"] for trial in ran.json["trials"]]


@pytest.mark.slow
def test_there_is_no_answer_if_the_failure_does_not_repeat_or_trials_cannot_be_built(bumped):
    assert stop_code(bumped.bisect(lambda image: len(bumped.builds.images) == 2)) == (1, "unstable-failure")

    def only_the_ends_build(image):
        return has_new_c(image) if len({image[name] for name in "abcd"}) == 1 else Failed("build-failed", "?", "Look.")

    assert stop_code(bumped.bisect(only_the_ends_build)) == (1, "unclear-trials")


@pytest.mark.slow
def test_a_failed_build_is_a_verdict_too_and_its_trials_compile_with_their_own_versions(team):
    team.commit(pip=["numpy", "tqdm"])
    team.publish("2.0", numpy=[], tqdm=[])
    team.lock("--upgrade", pip=["numpy", "tqdm"])

    def compiles(image):
        requests = team.builds.requests[-1]
        numpy = (requests["requirements"].pins | requests["toolchain"].pins)["numpy"]
        return Failed("build-failed", "error: no such member", "Look.") if "==2.0" in numpy else False

    assert team.culprits(compiles).keys() == {"numpy"}


def test_it_ends_with_the_culprit_the_check_its_cause_and_the_line(bumped):
    def judge(image):
        return has_new_c(image) and raising("TypeError: <b>@all ``` is gone")

    text, markdown = bumped.bisect(judge, "--target=cpu"), bumped.bisect(judge, "--markdown").stdout
    assert "build 3, a, b: passes" in text.stderr
    for part in ("c breaks cpu", "1.0", "2.0", "trains: it exited 1", "It raised.", "c==1.0\n"):
        assert part in text.stdout
        assert part in markdown
    assert "````text\ntrains: it exited 1. Its last lines:\nTypeError: <b>@all ``` is gone\n````" in markdown
