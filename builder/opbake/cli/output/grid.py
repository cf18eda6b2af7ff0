"""Targets against ops, for the terminal and for a job summary."""

from collections.abc import Sequence

from opbake.cli.output.causes import causes_markdown
from opbake.cli.output.markdown import escaped, table
from opbake.cli.output.progress import clock
from opbake.model.checks import Status
from opbake.pipeline.result import BuildResult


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
        checks = result.verdict.checks if result.verdict else ()
        rows = [
            (each.status, each.title, each.message, each.fix or "") for each in checks if each.status != Status.PASS
        ]
        if rows or result.error:
            parts.append(f"### {escaped(result.target.id)}\n")
        if result.error:
            parts.append(f"**Failed:** {escaped(result.error.message)}\n\n**Fix:** {escaped(result.error.fix)}\n")
        if result.causes:
            parts.append(causes_markdown(result.causes))
        if rows:
            parts.append(table(("status", "check", "message", "fix"), rows))
    return "\n".join(parts)
