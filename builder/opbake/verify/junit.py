"""Checks as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opbake.model.checks import Check, Status
from opbake.model.text import printable

# The messages of these checks start with the name of their subject, and a name may itself hold a colon.
_NAME_IN_MESSAGE = {
    "user": re.compile(r"(.*?): (?:it exited \S+\.|it was stopped|not run,)", re.DOTALL),
    "config": re.compile(r"(.*?): "),
}


def junit_xml(subject: str, checks: Sequence[Check]) -> bytes:
    """Write one test case for each check. No two cases get one name, as CI systems would merge them."""
    statuses = [check.status for check in checks]
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        tests=str(len(checks)),
        failures=str(statuses.count(Status.FAIL)),
        skipped=str(statuses.count(Status.SKIP)),
        name=printable(subject),
    )
    taken: set[tuple[str, str]] = set()
    for check in checks:
        group, name, number = check.op or "image", _case_name(check), 1
        while (group, name) in taken:
            number += 1
            name = f"{_case_name(check)} ({number})"
        taken.add((group, name))
        _add_result(SubElement(suite, "testcase", classname=group, name=name), check)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _case_name(check: Check) -> str:
    pattern = _NAME_IN_MESSAGE.get(check.id)
    subject = pattern and pattern.match(check.message)
    return f"{check.id}: {subject[1]}" if subject else check.id


def _add_result(case: Element, check: Check) -> None:
    if check.status is Status.FAIL:
        SubElement(case, "failure", message=check.message).text = check.fix
    elif check.status is Status.SKIP:
        SubElement(case, "skipped", message=check.message)
    else:
        SubElement(case, "system-out").text = f"{check.status}: {check.message} {check.fix or ''}".strip()
