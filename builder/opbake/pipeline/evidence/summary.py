"""A build's results for people: targets against ops, and then the details of each target as Markdown."""

from collections.abc import Iterator, Sequence

from opbake.explain import Cause
from opbake.explain.markdown import causes_markdown
from opbake.model.checks import Status
from opbake.model.contents import Contents
from opbake.model.durations import clock
from opbake.model.markdown import escaped, table
from opbake.model.packages import name_of
from opbake.model.target import Target
from opbake.pipeline.evidence.differences import differences, differences_markdown
from opbake.pipeline.evidence.report import Report

_NOTABLE_GROWTH = 0.1
_NOTABLE_BYTES = 1e6


def grid(reports: Sequence[Report]) -> tuple[list[str], list[list[str]]]:
    """Return a header, and a row for each target."""
    ops = list(dict.fromkeys(op for report in reports for op in report.proof))
    rows = []
    for report in reports:
        levels = [report.proof.get(op, "-") for op in ops]
        size = f"{report.size_bytes / 1e9:.2f} GB" if report.size_bytes is not None else "-"
        rows.append([report.id, *levels, size, clock(report.seconds), _image_name(report)])
    return ["target", *ops, "size", "time", "image"], rows


def grid_markdown(reports: Sequence[Report]) -> str:
    return table(*grid(reports))


def target_markdown(target: Target, report: Report, causes: Sequence[Cause], previous: Contents | None) -> str:
    parts = [f"### {escaped(target.id)}\n", *_outcome(report, causes), _versions(target, report.contents)]
    if report.contents and previous:
        parts += _changes(previous, report.contents)
    if report.contents:
        parts += _layers(report.contents)
    return "\n".join(parts)


def _image_name(report: Report) -> str:
    if not report.image:
        return "failed"
    if not report.release:
        return report.image
    tag = report.release.tag if report.release.promoted else report.release.fixed_tag
    return f"{report.release.repository}:{tag}"


def _outcome(report: Report, causes: Sequence[Cause]) -> Iterator[str]:
    if report.error:
        yield f"**Failed:** {escaped(report.error['message'])}\n\n**Fix:** {escaped(report.error['fix'])}\n"
    if causes:
        yield causes_markdown(causes)
    if report.revision:
        yield f"Built from commit {escaped(report.revision)}.\n"
    if report.release:
        yield f"Its fixed tag is {escaped(report.release.fixed_name)}.\n"
    if report.release and report.release.index:
        yield f"That of both platforms is {escaped(f'{report.release.repository}:{report.release.index}')}.\n"
    if report.emulated:
        yield f"**This ran under emulation,** and not on a {report.platform} machine.\n"
    for base in report.bases:
        if base.bootstrapped:
            asked = escaped(base.asked)
            yield f"**The base was bootstrapped** from Debian's archive, as {asked} could not be pulled.\n"
    notable = [check for check in report.checks if check.status is not Status.PASS]
    if notable:
        rows = [(check.status, check.title, check.message, check.fix or "") for check in notable]
        yield table(("status", "check", "message", "fix"), rows)


def _versions(target: Target, contents: Contents | None) -> str:
    """List the versions as installed if the image passed, and otherwise as the matrix asks."""
    installed = contents.python_packages if contents else {}
    versions = {
        "platform": str(target.platform),
        "DeepSpeed": installed.get("deepspeed", str(target.deepspeed)),
        "torch": installed.get("torch", target.torch),
        "Python": contents.python if contents else target.python,
        target.accelerator.name: target.toolkit,
        "oldest driver": str(target.accelerator.oldest_driver(target.toolkit) or ""),
        "OS": contents.os if contents else "",
        **{name: installed.get(name, "") for name in map(name_of, target.requested_packages)},
    }
    return table(("package", "version"), [(name, version) for name, version in versions.items() if version])


def _changes(before: Contents, after: Contents) -> Iterator[str]:
    growth = after.size_bytes / before.size_bytes - 1 if before.size_bytes else 0
    if growth > _NOTABLE_GROWTH:
        yield f"**Warning:** The image is {growth:.0%} larger than the last tagged one.\n"
    found = differences(before, after)
    if found:
        yield f"Changes since the last tagged image:\n\n{differences_markdown(found)}"
    else:
        yield "Nothing differs from the last tagged image.\n"


def _layers(contents: Contents) -> Iterator[str]:
    large = [layer for layer in contents.layers if layer.size_bytes > _NOTABLE_BYTES]
    if large:
        yield table(("layer", "size"), [(layer.step, f"{layer.size_bytes / 1e6:,.0f} MB") for layer in large])
