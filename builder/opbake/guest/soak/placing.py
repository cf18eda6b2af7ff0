"""The variables that tell a rank its place among the others, and its card."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from .soak_request import NODE_VARIABLE, SoakRequest

# NCCL and RCCL name their transport only in this log. A file of the user's would take it away from the watchdog.
_NCCL_LOG = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV", "NCCL_DEBUG_FILE": "/dev/stdout"}
_MODULES_IN_A_MACHINE = 8


def this_node(request: SoakRequest) -> int:
    return int(os.environ[NODE_VARIABLE]) if request.meeting else 0


def own_ranks(request: SoakRequest) -> range:
    first = this_node(request) * request.ranks
    return range(first, first + request.ranks)


def meeting_point(request: SoakRequest) -> tuple[str, int]:
    if request.meeting:
        return request.meeting.address, request.meeting.port
    # The ranks meet through a file, so nothing listens here. DeepSpeed names its shared memory after it.
    return "127.0.0.1", 1024 + os.getpid() % 64000


def environment(rank: int, request: SoakRequest, scratch: Path) -> dict[str, str]:
    defaults = {"DS_ACCELERATOR": request.device.name, "OMP_NUM_THREADS": "1"}
    address, port = meeting_point(request)
    place = {"RANK": str(rank), "LOCAL_RANK": str(rank % request.ranks), "WORLD_SIZE": str(request.world_size)}
    place.update(dict.fromkeys(("LOCAL_WORLD_SIZE", "LOCAL_SIZE"), str(request.ranks)))
    place.update(MASTER_ADDR=address, MASTER_PORT=str(port))
    if request.meeting:
        place.update(_NCCL_LOG)
    else:
        # The container has no other interface, and HCCL aborts unless it is told to take this one.
        place.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"), "lo"))
    if request.device.log_variable:
        place[request.device.log_variable] = str(scratch)
    if request.modules_variable and request.world_size > 1 and request.ranks < _MODULES_IN_A_MACHINE:
        modules = _choose_modules(_usable_modules(request), request.ranks)
        if modules:
            place[request.modules_variable] = ",".join(map(str, modules))
    return {**defaults, **os.environ, **place}


def _usable_modules(request: SoakRequest) -> list[int]:
    """List the ids of the cards that this job may use. They differ from the numbers of the device nodes."""
    given = [int(word) for word in os.environ.get(request.modules_variable, "").split(",") if word.strip().isdecimal()]
    if given:
        return given
    modules = []
    for pattern in request.device.nodes:
        for device in Path("/").glob(pattern.lstrip("/")):
            with contextlib.suppress(OSError, ValueError):
                # Slurm shows a job every card, and refuses to open those of other jobs. Opening the control node
                # tells which they are, and does not take the card.
                control = device.with_name(device.name.replace("accel", "accel_controlD"))
                if control.exists():
                    os.close(os.open(control, os.O_RDONLY))
                modules.append(int(Path(request.module_id_file.format(device.name)).read_text()))
    return sorted(modules)


def _choose_modules(usable: list[int], count: int) -> list[int]:
    """Prefer the groups that Habana recommends, such as 2,3 or 4,5,6,7."""
    for first in range(0, _MODULES_IN_A_MACHINE, count):
        group = list(range(first, first + count))
        if set(group) <= set(usable):
            return group
    return usable[:count]
