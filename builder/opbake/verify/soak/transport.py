"""Reading from NCCL's or RCCL's log which network the ranks have chosen."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

_INFO = " NCCL INFO "
_CHANNEL = re.compile(r" via (?:NET/(?P<network>[^/]{1,40})/\d+(?:\(\d+\))?(?P<direct>/GDRDMA)?|P2P/(?P<link>MNNVL))")
_CHOICE = re.compile(r"Using network (.{1,40})$")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is ([\w;-]{1,40})")
_LIBFABRIC = ("AWS Libfabric", "Libfabric", "OFI")
# A plugin may add its version to its name. FastSocket and GPUDirectTCPX are TCP too.
_SOCKETS = re.compile(r"socket|tcp|udp", re.IGNORECASE)
_RDMA = re.compile(r"IB(ext)?(_v\d+)?|MNNVL|efa|verbs|cxi|psm[23]|opx")


class Kind(Enum):
    RDMA = auto()
    SOCKETS = auto()
    UNKNOWN = auto()


@dataclass
class Transport:
    """The networks that the log of one run names, over all of its ranks."""

    chosen: set[str] = field(default_factory=set)
    connected: set[str] = field(default_factory=set)
    """Those that carry a channel between two nodes."""
    providers: set[str] = field(default_factory=set)
    is_direct: bool = False

    def read(self, line: str) -> None:
        message = line.partition(_INFO)[2].rstrip()
        channel, choice, provider = _CHANNEL.search(message), _CHOICE.match(message), _PROVIDER.match(message)
        if channel:
            self.connected.add(channel["network"] or channel["link"])
            self.is_direct |= bool(channel["direct"])
        elif choice:
            self.chosen.add(choice[1])
        elif provider:
            self.providers.add(provider[1])

    def networks(self) -> dict[str, Kind]:
        """Name each network in use, with its kind. For libfabric, the provider decides."""
        networks: dict[str, Kind] = {}
        for name in sorted(self.connected or self.chosen):
            if name in _LIBFABRIC and self.providers:
                networks |= {f"{name} ({provider})": _kind(provider) for provider in sorted(self.providers)}
            else:
                networks[name] = _kind(name)
        return networks


def _kind(name: str) -> Kind:
    if _SOCKETS.search(name):
        return Kind.SOCKETS
    # libfabric stacks its providers, as in `verbs;ofi_rxm`.
    return Kind.RDMA if _RDMA.fullmatch(name.partition(";")[0]) else Kind.UNKNOWN
