from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from opbake.cli.options import (
    EngineOption,
    ImagePlatformOption,
    JsonOption,
    MarkdownOption,
    PullOption,
    print_json,
    refuse_two_formats,
)
from opbake.model.choices import EngineName, Pull
from opbake.model.errors import BadInput

if TYPE_CHECKING:
    from opbake.lock import Lock
    from opbake.model.contents import Contents


def run(
    good: Annotated[str, Argument(metavar="A", help="The image or SIF that works, its saved report, or a lock.")],
    bad: Annotated[str, Argument(metavar="B", help="The image that does not, its saved report, or a lock.")],
    platform: ImagePlatformOption = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    markdown: MarkdownOption = False,
    json: JsonOption = False,
) -> None:
    """List what changed between two images, reports or locks. The changes most likely to break a run come first."""
    from opbake.cli.output.terminal import plain_console, print_table
    from opbake.pipeline.evidence.differences import differences, differences_markdown

    refuse_two_formats(markdown, json)
    before, after = _read(good, engine, pull, platform), _read(bad, engine, pull, platform)
    if type(before) is not type(after):
        raise BadInput("bad-option", "A lock can be compared only with another lock.", "Name two locks, or none.")
    found = differences(before, after)
    if json:
        print_json({"a": good, "b": bad, "changes": [vars(difference) for difference in found]})
    elif not found:
        print("Nothing differs.")
    elif markdown:
        print(differences_markdown(found), end="")
    else:
        print_table(plain_console(), ("kind", "name", "A", "B"), [difference.row for difference in found])


def _read(typed: str, engine: EngineName | None, pull: Pull, platform: str | None) -> "Contents | Lock":
    from opbake.cli.output.progress import runnable_image
    from opbake.host.apptainer import Apptainer, is_sif
    from opbake.host.engines import pick_engine
    from opbake.verify.inventory import read_contents

    path = Path(typed)
    if is_sif(typed):
        apptainer = Apptainer()
        return read_contents(apptainer, apptainer.inspect(path))
    if typed.endswith(".json") or path.parent.name == "locks" or path.is_file() or (path / "report.json").is_file():
        return _of_file(path)
    holder = pick_engine(engine, to_build=False, holding=typed)
    return read_contents(holder, runnable_image(typed, holder, pull, platform))


def _of_file(path: Path) -> "Contents | Lock":
    from opbake.host.files import read_text
    from opbake.lock.store import read_lock
    from opbake.pipeline.evidence.folder import read_reports
    from opbake.pipeline.evidence.report import MAX_REPORT_BYTES

    text = read_text(path, MAX_REPORT_BYTES) if path.is_file() else ""
    # Every report has a schema, and no lock has one.
    if '"asked"' in text and '"schema"' not in text:
        return read_lock(path)
    report, *others = read_reports(path)
    if others:
        raise BadInput("invalid-report", f"{path} reports on several targets.", "Name one dist/<id>/report.json.")
    if report.contents is None:
        raise BadInput("invalid-report", f"{path} does not list what its image holds.", "Name the image itself.")
    return report.contents
