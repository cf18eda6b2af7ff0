from typing import Annotated

from typer import Argument, Option

from opbake.cli.options import JsonOption, print_json, separate

SignOption = Annotated[
    str | None,
    Option(metavar="KEY", help="Sign with cosign and attach the SBOM, before any tag moves. KEY may be `keyless`."),
]


def run(
    releases: Annotated[
        list[str],
        Argument(metavar="RELEASE", help="REPO:FIXED_TAG, a report that `build --push` wrote, or a folder of them."),
    ],
    expect: Annotated[
        list[str] | None, Option(metavar="IDS", help="Move no tag unless each of these targets has a report.")
    ] = None,
    sign: SignOption = None,
    json: JsonOption = False,
) -> None:
    """Move release tags to images that have passed. To roll back, name an earlier release."""
    from opbake.cli.output.terminal import plain_console, print_table
    from opbake.release.promotion import promote
    from opbake.release.reports import releases_in, reports_named, sign_reported
    from opbake.release.signing import Signer

    signer = None if sign is None else Signer(sign)
    reports = [report for typed in releases for report in reports_named(typed)]
    chosen = releases_in(reports, separate(expect))
    if signer:
        for report in reports:
            sign_reported(report, signer)
    revisions = {report.digest: report.revision for report in reports}
    targets = [
        {
            "id": move.tag,
            "image": move.name,
            "digest": move.manifest.digest,
            "previous": move.previous.digest if move.previous else None,
            "revision": revisions.get(move.manifest.digest),
        }
        for move in promote(chosen)
    ]
    if json:
        print_json({"ok": True, "targets": targets})
    else:
        rows = [[target[key] or "-" for key in ("image", "digest", "previous", "revision")] for target in targets]
        print_table(plain_console(), ("release", "now", "was", "commit"), rows)
