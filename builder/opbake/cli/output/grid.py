"""Targets against ops, for the terminal and for a job summary."""

from collections.abc import Iterator, Sequence

from opbake.cli.output.causes import causes_markdown
from opbake.cli.output.differences import differences_markdown
from opbake.cli.output.markdown import escaped, table
from opbake.cli.output.progress import clock
from opbake.model.checks import Status
from opbake.model.packages import name_of
from opbake.model.references import is_bootstrapped
from opbake.pipeline.result import BuildResult
from opbake.release.diff import differences

_NOTABLE_GROWTH = 0.1
_NOTABLE_BYTES = 1e6


def grid(results: Sequence[BuildResult]) -> tuple[list[str], list[list[str]]]:
    ops = list(dict.fromkeys(op for result in results for op in result.proof))
    rows = [
        [
            result.target.id,
            *(result.proof.get(op, "-") for op in ops),
            f"{result.candidate.size / 1e9:.2f} GB" if result.candidate else "-",
            clock(result.seconds),
            result.published_as or (result.target.image if result.ok else "failed"),
        ]
        for result in results
    ]
    return ["target", *ops, "size", "time", "image"], rows


def grid_markdown(results: Sequence[BuildResult]) -> str:
    parts = [table(*grid(results))]
    for result in results:
        parts += [f"### {escaped(result.target.id)}\n", *_outcome(result), *_versions(result), *_changes(result)]
        parts += _layers(result)
    return "\n".join(parts)


def _outcome(result: BuildResult) -> Iterator[str]:
    if result.error:
        yield f"**Failed:** {escaped(result.error.message)}\n\n**Fix:** {escaped(result.error.fix)}\n"
    if result.causes:
        yield causes_markdown(result.causes)
    for asked, used in result.bases.items():
        if is_bootstrapped(asked, used):
            yield f"**The base was bootstrapped** from Debian's archive, as {escaped(asked)} could not be pulled.\n"
    checks = result.verdict.checks if result.verdict else ()
    if rows := [
        (each.status, each.title, each.message, each.fix or "") for each in checks if each.status != Status.PASS
    ]:
        yield table(("status", "check", "message", "fix"), rows)


def _versions(result: BuildResult) -> Iterator[str]:
    """As installed if the image passed, and otherwise as the matrix asks."""
    target, contents = result.target, result.contents
    installed = contents.python_packages if contents else {}
    versions = {
        "DeepSpeed": installed.get("deepspeed", str(target.deepspeed)),
        "torch": installed.get("torch", target.torch),
        "Python": contents.python if contents else target.python,
        target.accelerator.name: target.toolkit,
        "OS": contents.os if contents else "",
        **{name: installed.get(name, "") for name in map(name_of, target.requested_packages)},
    }
    yield table(("package", "version"), (row for row in versions.items() if row[1]))


def _changes(result: BuildResult) -> Iterator[str]:
    before, after = result.previous, result.contents
    if not (before and after):
        return
    if before.size_bytes and (growth := after.size_bytes / before.size_bytes - 1) > _NOTABLE_GROWTH:
        yield f"**Warning:** The image is {growth:.0%} larger than the last tagged one.\n"
    found = differences(before, after)
    yield "Changes since the last tagged image:\n" if found else "Nothing differs from the last tagged image.\n"
    if found:
        yield differences_markdown(found)


def _layers(result: BuildResult) -> Iterator[str]:
    layers = result.contents.layers if result.contents else []
    if rows := [(each.step, f"{each.size_bytes / 1e6:,.0f} MB") for each in layers if each.size_bytes > _NOTABLE_BYTES]:
        yield table(("layer", "size"), rows)
