from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from opbake.cli.options import EngineOption, JsonOption, PullOption, print_json
from opbake.model.choices import EngineName, Pull
from opbake.model.errors import BadInput

if TYPE_CHECKING:
    from opbake.model.contents import Contents


def run(
    good: Annotated[str, Argument(metavar="A", help="The image that works, or its saved report.")],
    bad: Annotated[str, Argument(metavar="B", help="The image that does not, or its saved report.")],
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> None:
    """List what changed between two images. The changes most likely to break a run come first."""
    from opbake.cli.output.terminal import plain_console, print_table
    from opbake.release.diff import differences

    found = differences(
        *(_of_report(each) if _is_path(each) else _of_image(each, engine, pull) for each in (good, bad))
    )
    if json:
        print_json({"a": good, "b": bad, "changes": [vars(each) for each in found]})
    elif found:
        rows = ((each.kind, each.name, each.before or "-", each.after or "-") for each in found)
        print_table(plain_console(), ("kind", "name", "A", "B"), rows)
    else:
        print("They have the same packages, ops, archs, environment and size.")


def _is_path(typed: str) -> bool:
    return typed.endswith(".json") or Path(typed).is_file() or Path(typed, "report.json").is_file()


def _of_report(path: str) -> "Contents":
    from opbake.release.saved import read_reports

    report, *others = read_reports(Path(path))
    if others:
        raise BadInput("invalid-report", f"{path} reports on several targets.", "Name one dist/<id>/report.json.")
    if report.contents is None:
        raise BadInput("invalid-report", f"{path} does not list what its image holds.", "Name the image itself.")
    return report.contents


def _of_image(name: str, only: EngineName | None, pull: Pull) -> "Contents":
    from opbake.host.engines import pick_engine
    from opbake.host.engines.pulling import ensure_image
    from opbake.verify.inventory import read_contents

    engine = pick_engine(only, to_build=False, holding=name)
    return read_contents(engine, ensure_image(name, engine, pull))
