from pathlib import Path
from typing import Annotated

from typer import Argument

from opbake.cli.options import JsonOption, MarkdownOption, print_json, refuse_two_formats


def run(
    log: Annotated[str, Argument(help="A build or training log, compressed or not. Use - for standard input.")],
    markdown: MarkdownOption = False,
    json: JsonOption = False,
) -> int:
    """Name the root cause in a log, and say what to do."""
    from opbake.cli.output.causes import print_causes
    from opbake.cli.output.terminal import plain_console
    from opbake.explain import explain_stream, open_log
    from opbake.explain.markdown import causes_markdown

    refuse_two_formats(markdown, json)
    with open(0, "rb", closefd=False) if log == "-" else open_log(Path(log)) as stream:
        explanation = explain_stream(stream)
    causes, warnings = explanation.causes, explanation.warnings
    if explanation.damage:
        warning = f"warning: The log is damaged, so only the part before the damage was read: {explanation.damage}"
        plain_console(stderr=True).print(warning)
    if json:
        found = {"causes": [cause.as_json() for cause in causes], "warnings": [cause.as_json() for cause in warnings]}
        print_json({**found, "complete": not explanation.damage})
        return 0
    if not causes:
        print("No known failure in this log.", end="\n\n" if warnings else "\n", flush=True)
    if markdown:
        print(causes_markdown(causes or warnings), end="")
    else:
        print_causes(plain_console(), causes or warnings)
    return 0
