"""A bisection's end, for a terminal, a pull request and a program."""

from collections.abc import Iterator

from rich.text import Text

from opbake.bisect.bisection import Answer, Bisection
from opbake.cli.output.causes import print_causes
from opbake.cli.output.terminal import plain_console, print_checks, print_table
from opbake.explain.markdown import causes_markdown
from opbake.model.errors import OpbakeError
from opbake.model.markdown import escaped, table
from opbake.model.text import printable
from opbake.pipeline.evidence.folder import LOG

_HEADER = ("culprit", "good", "bad")
_THEN = "Then run `opbake lock` and build. If another change breaks the image too, bisect again."


def _headline(bisection: Bisection, answer: Answer) -> str:
    names, target = ", ".join(change.name for change in answer.culprits), bisection.mixer.bad.target.id
    if answer.is_joint:
        return f"{names} break {target}, but only together"
    if len(answer.culprits) > 1:
        return f"{names} move as one, and break {target}"
    return f"{names} breaks {target}"


def _rows(answer: Answer) -> list[tuple[str, str, str]]:
    return [(change.name, change.good or "absent", change.bad or "absent") for change in answer.culprits]


def _remarks(bisection: Bisection, answer: Answer) -> str:
    remarks = f"{len(bisection.builds)} builds found this among {len(bisection.mixer.changes)} changes."
    if answer.needed:
        remarks += f" These had to move first, and are not enough to break it: {', '.join(map(str, answer.needed))}."
    return remarks


def print_answer(bisection: Bisection, answer: Answer) -> None:
    console = plain_console()
    console.print(
        Text(f"\n{printable(_headline(bisection, answer))}.", "bold"), _remarks(bisection, answer), end="\n\n"
    )
    print_table(console, _HEADER, _rows(answer))
    console.print()
    print_checks(console, answer.failures)
    print_causes(console, answer.trial.result.causes)
    console.print(f"  log: {answer.trial.folder / LOG}\n")
    console.print("To hold it back:", style="bold")
    for hold in answer.holds:
        console.print(printable(f"  {hold.instruction}:\n    {hold.line}" if hold.line else f"  {hold.instruction}."))
    console.print(f"  {_THEN}")


def bisect_markdown(bisection: Bisection, answer: Answer | None, error: OpbakeError | None) -> str:
    blocks: list[str] = []
    if answer:
        blocks += _answer_blocks(bisection, answer)
    if error:
        blocks += [f"## No culprit was found for {escaped(bisection.mixer.bad.target.id)}", _fenced(error.message)]
        blocks.append(escaped(error.fix))
    rows = [(str(n), bisection.describe(build.made), build.outcome) for n, build in enumerate(bisection.builds, 1)]
    if rows:
        blocks += ["<details><summary>Builds</summary>", table(("build", "changes", "result"), rows), "</details>"]
    return "\n".join(f"{block.rstrip()}\n" for block in blocks if block)


def _answer_blocks(bisection: Bisection, answer: Answer) -> Iterator[str]:
    yield f"## {escaped(_headline(bisection, answer))}"
    yield table(_HEADER, _rows(answer))
    yield escaped(_remarks(bisection, answer))
    for check in answer.failures:
        yield f"**Failing check:** {escaped(check.title)}"
        yield _fenced(check.message)
    yield causes_markdown(answer.trial.result.causes)
    yield "### To hold it back"
    for hold in answer.holds:
        yield f"{escaped(hold.instruction)}:\n\n{_fenced(hold.line)}" if hold.line else f"{escaped(hold.instruction)}."
    yield _THEN


def _fenced(text: str) -> str:
    text, fence = printable(text), "```"
    while fence in text:
        fence += "`"
    return f"{fence}text\n{text}\n{fence}"


def bisect_json(bisection: Bisection, answer: Answer | None, error: OpbakeError | None) -> dict[str, object]:
    fields: dict[str, object] = {
        "ok": error is None,
        "steps": len(bisection.builds),
        "culprits": [change.as_json() for change in answer.culprits] if answer else [],
        "changes": [change.as_json() for change in bisection.mixer.changes.values()],
        "trials": [
            {
                "changes": sorted(build.made),
                "result": build.outcome,
                "resumed": build.trial.is_from_before,
                "log": str(build.trial.folder / LOG),
            }
            for build in bisection.builds
        ],
    }
    if answer:
        fields["checks"] = list(map(vars, answer.failures))
        fields["causes"] = [cause.as_json() for cause in answer.trial.result.causes]
        fields["hold"] = list(map(vars, answer.holds))
    if error:
        fields["error"] = error.as_json()
    return fields
