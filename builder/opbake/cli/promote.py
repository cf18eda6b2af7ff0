from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opbake.cli.options import JsonOption, print_json, separate


def run(
    reports: Annotated[
        list[Path], Argument(metavar="REPORT", help="Reports that `build --push` wrote, or their folders.")
    ],
    expect: Annotated[
        list[str] | None, Option(metavar="IDS", help="Move no tag unless each of these targets has a report.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Move release tags to the images in passing reports. To roll back, pass older reports."""
    from opbake.cli.output.terminal import plain_console, print_table
    from opbake.pipeline.evidence.folder import read_reports
    from opbake.release.promotion import promote
    from opbake.release.reports import releases_in

    saved = [report for path in reports for report in read_reports(path)]
    moves = promote(releases_in(saved, separate(expect)))
    rows = [(move.tag, move.name, move.manifest.digest, move.previous and move.previous.digest) for move in moves]
    if json:
        keys = ("id", "image", "digest", "previous")
        print_json({"ok": True, "targets": [dict(zip(keys, row, strict=True)) for row in rows]})
    else:
        cells = [(name, digest, previous or "-") for _, name, digest, previous in rows]
        print_table(plain_console(), ("release", "now", "was"), cells)
