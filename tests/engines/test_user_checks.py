"""The team's own checks, on real engines, when they print a great deal or have names that look alike."""

import tracemalloc
from xml.etree import ElementTree

from opbake.host.engines import Sandbox
from opbake.model.packages import UserCheck
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.judge import judge
from opbake.verify.junit import junit_xml
from opbake.verify.observations import Evidence
from opbake.verify.runners import ImageRunner
from opbake.verify.user_checks import run_user_checks


def judged(engine, base, *checks):
    results = run_user_checks(ImageRunner(engine, engine.inspect(base), "", Sandbox.STRICT), checks)
    verdict = judge(Evidence(Facts(), Expectation(checks=checks), user_checks=results))
    return [check for check in verdict.checks if check.id == "user"]


def test_output_of_any_length_takes_little_memory_and_gets_true_advice(engine, base):
    tracemalloc.start()
    try:
        talkative, failing, endless, silent = judged(
            engine,
            base,
            UserCheck("talkative", ("sh", "-ec", "cat; head -c 600M /dev/zero"), timeout=600),
            UserCheck("failing", ("sh", "-c", "yes | head -c 50M >&2; echo the reason >&2; exit 3")),
            UserCheck("endless", ("yes",), timeout=10),
            UserCheck("silent", ("sleep", "600"), timeout=2),
        )
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert [check.status for check in (talkative, failing, endless, silent)] == ["pass", "fail", "fail", "fail"]
    assert failing.message.startswith("failing: it exited 3.")
    assert failing.message.endswith("the reason")
    assert "MiB of output" in endless.message
    assert "timeout" not in endless.fix
    assert "timeout" in silent.fix


def test_each_check_is_a_case_of_its_own_in_junit():
    names = ["smoke: one", "smoke: two", "smoke: two", "smoke: two (2)"]
    checks = tuple(UserCheck(name, ("true",), device=True) for name in names)
    verdict = judge(Evidence(Facts(), Expectation(checks=checks)))
    cases = [case.get("name") for case in ElementTree.fromstring(junit_xml("image", verdict.checks)).iter("testcase")]
    assert cases[-4:] == ["user: smoke: one", "user: smoke: two", "user: smoke: two (2)", "user: smoke: two (2) (2)"]
