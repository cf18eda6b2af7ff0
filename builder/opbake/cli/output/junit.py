from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opbake.model.checks import Check, Status
from opbake.model.text import printable


def _name(check: Check) -> str:
    """Several checks may have one id. Each of `checks:` starts its message with its own name."""
    return f"user: {check.message.partition(': ')[0]}" if check.id == "user" else check.id


def junit_xml(subject: str, checks: Sequence[Check]) -> bytes:
    statuses = [check.status for check in checks]
    counts = {"tests": len(checks), "failures": statuses.count(Status.FAIL), "skipped": statuses.count(Status.SKIP)}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {name: str(n) for name, n in counts.items()}, name=printable(subject))
    for check in checks:
        case = SubElement(suite, "testcase", classname=check.op or "image", name=_name(check))
        if check.status is Status.FAIL:
            SubElement(case, "failure", message=check.message).text = check.fix
        elif check.status is Status.SKIP:
            SubElement(case, "skipped", message=check.message)
        else:
            SubElement(case, "system-out").text = f"{check.status}: {check.message} {check.fix or ''}".strip()
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))
