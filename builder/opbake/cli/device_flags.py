"""The options by which `verify` and `build` ask for a device and a soak."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.model.choices import Required
from opbake.model.durations import parse_duration
from opbake.model.errors import BadInput

if TYPE_CHECKING:
    from opbake.verify.device_options import DeviceOptions

MAX_RANKS = 64
MAX_NODES = 256
# The watchdog samples each rank once a second, and needs a few samples to tell who stopped first.
SHORTEST_STALL = 3

DeviceOption = Annotated[bool, Option("--device", help="Also check the ops on the accelerator itself.")]
SoakOption = Annotated[
    str | None, Option("--soak", metavar="TIME", help="Also train under a watchdog for this long, such as 10m.")
]
RanksOption = Annotated[
    int | None,
    Option("--ranks", metavar="N", help="The soak's processes on each node. Default: one for each card, or 2."),
]
NodesOption = Annotated[
    int | None, Option("--nodes", metavar="N", help="Soak a .sif file on this many nodes of a Slurm cluster.")
]
StallOption = Annotated[
    str | None, Option("--stall", metavar="TIME", help="Fail the soak after this long with no progress. Default: 2m.")
]


def device_options(
    device: bool, soak: str | None, ranks: int | None, stall: str | None, required: Required, nodes: int | None = None
) -> "DeviceOptions":
    from opbake.verify.device_options import DeviceOptions

    if soak is None:
        is_given = {"--ranks": ranks is not None, "--stall": stall is not None, "--nodes": nodes is not None}
        is_given["--require soaked"] = required is Required.SOAKED
        for option in is_given:
            if is_given[option]:
                raise BadInput("bad-option", f"{option} needs a soak.", "Add one, as in --soak 10m.")
        return DeviceOptions(device)
    for option, number, most in (("--ranks", ranks, MAX_RANKS), ("--nodes", nodes, MAX_NODES)):
        if number is not None and not 1 <= number <= most:
            raise BadInput("bad-option", f"{option} is {number}.", f"Choose from 1 to {most}.")
    stall_seconds = DeviceOptions.stall_seconds if stall is None else parse_duration("--stall", stall, SHORTEST_STALL)
    return DeviceOptions(device, parse_duration("--soak", soak, 1), ranks, stall_seconds, nodes)


def check_nodes(nodes: int | None, image: str | None) -> None:
    """Refuse --nodes where it cannot work, before any check is run."""
    from opbake.host.apptainer import is_sif
    from opbake.host.slurm import require_slurm

    if nodes is None:
        return
    if not is_sif(image or ""):
        fix = "Write one with `opbake build --sif`, and name it on a file system that the nodes share."
        raise BadInput("bad-option", "--nodes needs a .sif file, which the nodes run with Apptainer.", fix)
    require_slurm()
