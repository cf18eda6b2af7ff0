"""Ranks that cannot reach each other, or wait for one that is gone. RCCL words its messages as NCCL does."""

from opbake.explain.signature import Kind, Signature, at_launch, in_config, on_host
from opbake.explain.signatures.phrases import IN_LINE

_ROUTINE_WARNINGS = (
    r"Failed to open libibverbs|NUMA auto|Missing .(?:\w*iommu|HSA_)"
    r"|.{0,40}[Pp]lugin|NET/OFI.{0,40}(?:nitializ|protocol)"
)

SIGNATURES = (
    at_launch(
        "shm-too-small",
        (
            "Error while creating shared memory segment",
            "failed to extend /dev/shm/{:[nr]ccl}",
            "posix_fallocate failed : No space left",
            "insufficient shared memory (shm)",
            "out of shared memory. Please try to raise",
            "unable to write to file </torch_",
            "No space left on device: '/dev/shm",
            "unable to allocate shared memory(shm)",
        ),
        "`/dev/shm` is too small for NCCL or the data loader. A container gets 64 MB unless it asks for more.",
        "Run with `--shm-size=8g` or `--ipc=host`. In Kubernetes, mount an `emptyDir` with `medium: Memory` there.",
        explains=("bus-error", "disk-full", "nccl-error"),
    ),
    at_launch(
        "memlock-limit",
        ("Call to ibv_{:reg_mr|create_cq|create_qp}{...} failed with error Cannot allocate memory",),
        "InfiniBand could not pin memory, as happens when the limit on locked memory is low.",
        "Run with `--ulimit memlock=-1`, or raise `ulimit -l` for the job on every node.",
        explains=("nccl-error",),
    ),
    at_launch(
        "port-in-use",
        (
            "The server socket has failed to listen on any local network address",
            "RuntimeError: Address already in use",
        ),
        "The port on which the ranks meet is taken, often by what is left of an earlier run.",
        "End that process (`ss -ltnp` names it), or choose another `--master_port`. Under Slurm, start one launcher on "
        "each node (`--ntasks-per-node=1`).",
        # Each of torchrun's agents tries to listen, and those that log this go on as clients.
        unless_after=r"\[c10d\] ",
    ),
    at_launch(
        "network-interface",
        ("Bootstrap : no socket interface found", "Unable to find address for: ", "NET/Socket : no interface found"),
        "The network interface that NCCL or Gloo was told to use does not exist here.",
        "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that `ip addr` shows on every node.",
        explains=("nccl-error",),
    ),
    at_launch(
        "no-route",
        ("onnect{...}{:No route to host|Network is unreachable}",),
        "This node has no route to the address that another node offered.",
        "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to the interface on which the nodes reach each other, and "
        "check the firewall between them.",
        explains=("nccl-error", "network-fault"),
        only_after=r"(?:NCCL WARN|[Gg]loo|socket\w+)[^\n]{0,120}",
        unless_after=r"NCCL INFO[^\n]{0,120}",
    ),
    at_launch(
        "master-unresolved",
        ("network addresses of ({...}) cannot be retrieved",),
        "The name in MASTER_ADDR does not resolve on this node.",
        "Set MASTER_ADDR to an IP address that every node can reach, or add the name to `/etc/hosts`.",
        kind=Kind.WARNING,
        explains=("rendezvous-timeout",),
        routine=True,
    ),
    on_host(
        "peer-access",
        (
            "peer access is not supported between these two devices",
            "series doesn't support faster communication broadband via P2P",
        ),
        "These GPUs cannot reach each other's memory directly.",
        "Set `NCCL_P2P_DISABLE=1`. In a virtual machine, check the host's IOMMU and ACS settings.",
        explains=("nccl-error", "nccl-device-call"),
    ),
    in_config(
        "collective-mismatch",
        ("Detected mismatch between collectives on ranks", "disagreement between rank0 and rank"),
        "The ranks ran different collectives, or the same one with different shapes.",
        "Make every rank take the same path: look for branches on the rank or the data, and unequal batch counts.",
    ),
    at_launch(
        "rendezvous-timeout",
        (
            "The client socket has timed out after",
            "Timed out after {...} waiting for clients",
            "Timed out initializing process group",
            "rendezvous.api.RendezvousTimeoutError",
            "via c10d key-value store by key",
            r"Error: wait timeout after {:\d+}ms, keys",
            "Error: Socket Timeout",
            "Error: connect() timed out",
        ),
        "Not all ranks met at the start: one never started, died early, or cannot reach the first node.",
        "Read the first lines of every node's log. Compare the world size with the ranks started, and connect to "
        "MASTER_ADDR and MASTER_PORT from another node.",
        kind=Kind.SYMPTOM,
    ),
    Signature(
        "collective-timeout",
        (
            "Watchdog caught collective operation timeout",
            "milliseconds before timing out",
            "watchdog got stuck for",
            "Heartbeat monitor timed out",
            "Timeout at NCCL work",
            "Timed out waiting {:\\d+}ms for {:send|recv} operation to complete",
            "failed to pass monitoredBarrier",
        ),
        "A collective waited for a rank until its time-out. The watchdog is only the messenger: that rank may be dead, "
        "slow, in another collective, or cut off.",
        "Find the rank that did not report this, and read its log or stack (`py-spy dump`). If it is only slow, raise "
        "the timeout. `TORCH_DISTRIBUTED_DEBUG=DETAIL` finds ranks that diverge, `NCCL_DEBUG=INFO` the network, and "
        "`opbake verify IMAGE --device --soak 10m --ranks N` shows whether the image and host are sound.",
        kind=Kind.SYMPTOM,
    ),
    on_host(
        "network-fault",
        (
            "NET/IB{: ?}: Got completion {:from peer|with error}",
            "Connect: {:[Cc]}onnect to {...} failed : ",
            "NCCL WARN Connect to {...} failed : ",
            "Connect: {:[Cc]}onnect {:to |returned }{...}{:returned|refused|timed out}",
            "Gloo connectFullMesh failed",
            r"] connect [{:[\w.:]+}]:{:\d+}: Connection refused",
            ", exceeded error retry count",
            "async fatal event",
            "Got async {:(?:error )?}event{...}: port error",
        ),
        "NCCL could not get data to another node. A dead peer looks the same as a bad link.",
        "Read the log of the peer that the line names. If it was alive, test the link with `ibstat` and "
        "nccl-tests, and check the firewall, NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and NCCL_IB_HCA.",
        kind=Kind.SYMPTOM,
        explains=("nccl-error",),
    ),
    Signature(
        "nccl-device-call",
        (
            r"Cuda failure {:(?:\d+ )?}'",
            r"HIP failure{::?} {:(?:\d+ )?}'",
            "NCCL WARN hipIpcGetMemHandle failed",
        ),
        "A call that NCCL or RCCL made to the GPU's runtime failed.",
        "If the line is from `p2p.cc`, try `NCCL_P2P_DISABLE=1`; from `nvls.cc`, `NCCL_NVLS_ENABLE=0`; from `shm.cc` "
        "or `alloc.h` in NCCL 2.24 to 2.26.2, `NCCL_CUMEM_HOST_ENABLE=0`. For `hipIpc`, set "
        "`HSA_ENABLE_IPC_MODE_LEGACY=0`.",
        kind=Kind.ERROR,
        explains=("nccl-error",),
        catch_all=True,
    ),
    on_host(
        "infiniband-failed",
        (r"Call to ibv_{:\w+} failed",),
        "NCCL could not set up an InfiniBand or RoCE connection.",
        "Check the ports with `ibstat`, then NCCL_IB_HCA and NCCL_IB_GID_INDEX. A container needs `/dev/infiniband`.",
        kind=Kind.ERROR,
        explains=("nccl-error",),
        catch_all=True,
    ),
    Signature(
        "peer-lost",
        (
            "] Connection closed by peer",
            "] Read error {...}Connection reset by peer",
            "Error: Connection reset by peer",
            "Connection closed by remote peer",
            "remote process exited or there was a network error",
            "ncclRemoteError: A call failed",
            "NCCL communicator was aborted",
            "rendezvous.api.RendezvousConnectionError",
            "DistNetworkError: {:Failed to recv|failed to recv|Broken pipe}",
        ),
        "This rank lost its connection to another, which has most likely died.",
        "Explain the logs of all ranks and nodes together: `cat *.log | opbake explain -`. If none has an error, "
        "look for the kernel's OOM killer in each host's `dmesg`.",
        kind=Kind.ECHO,
        # Peers also hang up at the end of a sound run.
        unless_after=rf"NCCL INFO(?:(?!WARN){IN_LINE}){{0,200}}",
    ),
    Signature(
        "nccl-error",
        (
            "NCCL error in: ",
            "NCCL Error {:\\d+}: ",
            "nccl{:System|Internal|UnhandledCuda}Error: ",
            "ncclInvalid{:Usage|Argument}: ",
        ),
        "NCCL or RCCL failed. This line gives only the class of the error.",
        "Read what follows `Last error:`, or else run again with `NCCL_DEBUG=INFO`: the first `NCCL WARN` has the "
        "reason. In a container, check `/dev/shm`.",
        kind=Kind.ECHO,
        unless_before=r"[^\n]{0,200}remote process exited",
    ),
    Signature(
        "watchdog-abort",
        (
            "watchdog thread terminated with exception",
            "Some NCCL operations have failed or timed out",
            "To avoid data inconsistency, we are taking the entire process down",
        ),
        "The NCCL watchdog ended the process. It is only the messenger for an error or a stall elsewhere.",
        "Look for the first error on any rank. Run again with `NCCL_DEBUG=INFO` and `CUDA_LAUNCH_BLOCKING=1`.",
        kind=Kind.ECHO,
    ),
    Signature(
        "nccl-warning",
        (f"NCCL WARN {{:(?!{_ROUTINE_WARNINGS}){IN_LINE}{{1,30}}}}",),
        "NCCL or RCCL reported the problem on this line.",
        "Run again with `NCCL_DEBUG=INFO`, and read the lines before it.",
        kind=Kind.WARNING,
        explains=("nccl-error",),
        catch_all=True,
    ),
)
