import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from opbake.choices import Pull, Required
from opbake.cli.gate_options import DeviceOption, RanksOption, SoakOption, StallOption, gate_of
from opbake.cli.options import EngineOption, JsonOption, PullOption, RequireOption, interpreter, print_json, separate
from opbake.errors import BadInput, Failed

if TYPE_CHECKING:
    from opbake.engines import Engine, Image
    from opbake.verify.verdict import Verdict


def run(
    image: Annotated[str | None, Argument(help="Any image that has DeepSpeed.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="A virtualenv or interpreter: on this machine, or in IMAGE.")
    ] = None,
    op: Annotated[list[str] | None, Option(metavar="NAME", help="An op that must be precompiled.")] = None,
    config: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A config whose ops must be, and to soak under.")
    ] = None,
    arch: Annotated[list[str] | None, Option(metavar="NAME", help="A card to serve: 9.0, gfx942.")] = None,
    cpu_baseline: Annotated[str | None, Option(metavar="LEVEL", help="The oldest CPU: x86-64-v3.")] = None,
    accel: Annotated[str | None, Option(metavar="NAME", help="Default: what its torch is built for.")] = None,
    device: DeviceOption = False,
    soak: SoakOption = None,
    ranks: RanksOption = None,
    stall: StallOption = None,
    evidence: Annotated[
        Path | None, Option(metavar="DIR", help="For the soak's log and stacks. Default: a new one in ./dist/verify.")
    ] = None,
    require: RequireOption = Required.LOADED,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the checks as JUnit XML.")] = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> int:
    """Judge any image or Python environment."""
    from opbake.accelerators import find_accelerator
    from opbake.baselines import find_baseline
    from opbake.configs import read_needs
    from opbake.engines import pick_engine
    from opbake.engines.pulling import obtain
    from opbake.ops import find_op
    from opbake.report.causes import print_causes
    from opbake.report.junit import junit_xml
    from opbake.report.terminal import plain_console, print_checks, print_table
    from opbake.verify import verify_image, verify_python
    from opbake.verify.expectation import Expectation, Wishes
    from opbake.verify.gate import Trial
    from opbake.verify.soak.runs import refuse_unsoakable

    gate = gate_of(device, soak, ranks, stall, require)
    wishes = Wishes(
        ops=tuple(map(find_op, separate(op))),
        runs=tuple(map(read_needs, config or ())),
        archs=tuple(separate(arch)),
        cpu_baseline=find_baseline(cpu_baseline) if cpu_baseline else None,
        accelerator=find_accelerator(accel) if accel else None,
        required=require,
    )
    if gate.soak_seconds:
        refuse_unsoakable(config or ())
    folder = evidence or Path("dist/verify", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    trial = Trial(gate, folder, tuple(config or ()), plain_console(stderr=True).print)
    if image:
        holder = pick_engine(engine, to_build=False, holding=image)
        found = obtain(image, holder, pull)
        verdict = verify_image(holder, found, python, wishes.over(Expectation.of_labels(found.labels)), trial)
        contents = _contents(holder, found, python, verdict) if json else None
    elif python:
        verdict, contents = verify_python(interpreter(python), wishes.over(Expectation()), trial), None
    else:
        raise BadInput("bad-option", "There is nothing to verify.", "Name an image, or use --python PATH.")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(junit_xml(image or python or "", verdict.checks))
    if json:
        error = {"error": verdict.error.as_json()} if verdict.error else {}
        print_json({**verdict.as_json(), **error, "contents": contents})
    else:
        console = plain_console()
        print_checks(console, verdict.checks)
        console.print()
        if verdict.causes:
            print_causes(console, verdict.causes)
            console.print()
        print_table(console, ("op", "proof"), verdict.proof.items())
        console.print(f"\n{image or python} {'passed' if verdict.ok else 'failed'}.")
    return 0 if verdict.ok else 1


def _contents(engine: "Engine", image: "Image", python: str | None, verdict: "Verdict") -> dict[str, object] | None:
    """With these, `diff` can read the saved output."""
    from opbake.contents.reading import read_contents

    if any(check.id == "import" and check.status == "fail" for check in verdict.checks):
        return None
    try:
        return read_contents(engine, image, python).model_dump()
    except Failed:
        return None
