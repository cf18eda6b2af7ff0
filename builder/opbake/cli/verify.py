import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from opbake.cli.device_flags import (
    DeviceOption,
    NodesOption,
    RanksOption,
    SoakOption,
    StallOption,
    check_nodes,
    device_options,
)
from opbake.cli.options import (
    EngineOption,
    ImagePlatformOption,
    JsonOption,
    PullOption,
    RequireOption,
    interpreter,
    print_json,
    separate,
)
from opbake.model.choices import Pull, Required
from opbake.model.errors import BadInput, Failed

if TYPE_CHECKING:
    from opbake.host.engines import Image, Runtime
    from opbake.model.contents import Contents
    from opbake.verify.verdict import Verdict


def run(
    image: Annotated[str | None, Argument(help="Any image or .sif file that has DeepSpeed.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="A virtualenv or interpreter: on this machine, or in IMAGE.")
    ] = None,
    op: Annotated[list[str] | None, Option(metavar="NAME", help="An op that must be precompiled.")] = None,
    config: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Check this config and its ops; --soak trains with it.")
    ] = None,
    arch: Annotated[
        list[str] | None, Option(metavar="NAME", help="A GPU arch that the ops must run on, such as 9.0 or gfx942.")
    ] = None,
    cpu_baseline: Annotated[
        str | None, Option(metavar="LEVEL", help="The oldest CPU that the ops must run on, such as x86-64-v3.")
    ] = None,
    accel: Annotated[
        str | None, Option(metavar="NAME", help="The accelerator to expect. Default: what its torch is built for.")
    ] = None,
    device: DeviceOption = False,
    soak: SoakOption = None,
    ranks: RanksOption = None,
    nodes: NodesOption = None,
    stall: StallOption = None,
    evidence: Annotated[
        Path | None, Option(metavar="DIR", help="Where a soak saves its log and stacks. Default: under dist/verify.")
    ] = None,
    require: RequireOption = Required.LOADED,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write the checks as JUnit XML.")] = None,
    platform: ImagePlatformOption = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> int:
    """Check that an image or a Python environment is ready to train."""
    from opbake.cli.output.causes import print_causes
    from opbake.cli.output.progress import runnable_image
    from opbake.cli.output.terminal import plain_console, print_checks, print_table
    from opbake.host.apptainer import Apptainer, is_sif
    from opbake.host.engines import pick_engine
    from opbake.model.accelerators import find_accelerator
    from opbake.model.ops import find_op
    from opbake.model.platforms import find_baseline
    from opbake.pipeline.evidence.report import Report
    from opbake.verify import verify_image, verify_python
    from opbake.verify.device_options import DeviceRun
    from opbake.verify.expectation import Expectation
    from opbake.verify.junit import junit_xml
    from opbake.verify.sif import verify_sif
    from opbake.verify.soak.runs import check_soak_configs
    from opbake.verify.training_config import TrainingConfig

    on_device = device_options(device, soak, ranks, stall, require, nodes)
    check_nodes(nodes, image)
    options = Expectation(
        ops=tuple(map(find_op, separate(op))),
        archs=tuple(separate(arch)),
        cpu_baseline=find_baseline(cpu_baseline) if cpu_baseline else None,
        accelerator=find_accelerator(accel) if accel else None,
        required=require,
        configs=tuple(map(TrainingConfig.read, config or ())),
    )
    if on_device.soak_seconds:
        check_soak_configs(config or ())
    folder = evidence or Path("dist/verify", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    device_run = DeviceRun(on_device, folder, on_stage=plain_console(stderr=True).print)
    if image and is_sif(image):
        apptainer = Apptainer()
        found = apptainer.inspect(Path(image))
        expected = Expectation.of_labels(found.labels).with_options(options)
        verdict = verify_sif(apptainer, found, python, expected, device_run)
        contents = _contents(apptainer, found, python or expected.interpreter, verdict) if json else None
    elif image:
        holder = pick_engine(engine, to_build=False, holding=image)
        found = runnable_image(image, holder, pull, platform)
        expected = Expectation.of_labels(found.labels).with_options(options)
        verdict = verify_image(holder, found, python, expected, device_run)
        contents = _contents(holder, found, python or expected.interpreter, verdict) if json else None
    elif python:
        verdict, contents = verify_python(interpreter(python), options, device_run), None
    else:
        raise BadInput("bad-option", "There is nothing to verify.", "Name an image, or use --python PATH.")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(junit_xml(image or python or "", verdict.checks))
    if json:
        print_json(Report.of_verdict(verdict, contents).as_json())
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


def _contents(engine: "Runtime", image: "Image", python: str | None, verdict: "Verdict") -> "Contents | None":
    """List what the image holds, so that `diff` can read the saved output."""
    from opbake.verify.inventory import read_contents

    if any(check.id == "import" and check.status == "fail" for check in verdict.checks):
        return None
    try:
        return read_contents(engine, image, python)
    except Failed:
        return None
