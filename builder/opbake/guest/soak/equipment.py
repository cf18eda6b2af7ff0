"""What one node has: its RDMA ports, the variables that choose its cards, and a port for the ranks to meet at."""

from __future__ import annotations

import contextlib
import json
import os
import random
import socket
from pathlib import Path
from typing import Any

from .soak_request import CARD_VARIABLES, EVENT_MARK

# Below those that the kernel gives to outgoing connections, so that it stays free from run to run.
_MEETING_PORTS = range(20000, 30000)


def describe(_: object) -> None:
    variables = {name: os.environ[name] for name in (*CARD_VARIABLES, "GLOO_SOCKET_IFNAME") if name in os.environ}
    ports = rdma_ports(Path("/sys/class/infiniband"))
    print(EVENT_MARK + json.dumps({"ports": ports, "variables": variables, "free_port": _free_port()}))


def rdma_ports(adapters: Path) -> list[dict[str, Any]]:
    ports = []
    for state in sorted(adapters.glob("*/ports/*/state")):
        adapter = state.parents[2]
        # The file holds a number and its name, as in `4: ACTIVE`.
        is_up = state.read_text().split()[-1:] == ["ACTIVE"]
        interfaces = sorted(path.name for path in adapter.glob("device/net/*"))
        ports.append({"name": f"{adapter.name}:{state.parent.name}", "is_up": is_up, "interfaces": interfaces})
    return ports


def _free_port() -> int:
    while True:
        port = random.choice(_MEETING_PORTS)
        with contextlib.suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            return port
