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
    from opbake.release.reports import groups_in, reports_named, sign_reported
    from opbake.release.shared_tags import release_of
    from opbake.release.signing import Signer

    signer = None if sign is None else Signer(sign)
    reports = [report for typed in releases for report in reports_named(typed)]
    groups = groups_in(reports, separate(expect))
    if signer:
        for report in reports:
            sign_reported(report, signer)
    chosen = [release_of(group, signer) for group in groups]
    targets = [
        {
            "id": move.tag,
            "image": move.name,
            "digest": move.manifest.digest,
            "previous": move.previous.digest if move.previous else None,
            "revision": group[0].revision,
            "fixed_tag": release.fixed_tag,
            "platforms": {report.platform: report.uploaded.digest for report in group},
        }
        for move, release, group in zip(promote(chosen), chosen, groups, strict=True)
    ]
    if json:
        print_json({"ok": True, "targets": targets})
    else:
        keys = ("image", "digest", "previous", "revision", "fixed_tag")
        rows = [[str(target[key] or "-") for key in keys] for target in targets]
        print_table(plain_console(), ("release", "now", "was", "commit", "fixed tag"), rows)
