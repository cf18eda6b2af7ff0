"""A cluster's fabric, and what its runtime carries from the host into a job."""

from opbake.explain.signature import Kind, at_launch, in_image
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    in_image(
        "rdma-library-missing",
        ("Failed to open libibverbs.so", "libibverbs: Warning: {:couldn.t load driver|no userspace device-specific}"),
        "libibverbs or its providers are missing, so NCCL uses TCP sockets. That matters only between nodes.",
        "For InfiniBand or RoCE, install `libibverbs1` and `ibverbs-providers` (`rdma-core` with dnf). In an opbake "
        "matrix, set `rdma: true`.",
        kind=Kind.WARNING,
        confirmed_by="sockets-between-nodes",
        unless_before=r"(?!.*?(?:Using network |NET/)Socket)|.*? nNodes 1 ",
    ),
    at_launch(
        "efa-unavailable",
        ("NET/OFI {...}fi_getinfo() call failed", "NET/OFI No eligible providers"),
        "libfabric found no adapter, such as AWS's EFA, so NCCL cannot use that network.",
        "Run `fi_info -p efa` where the job runs. If it fails only in the container, pass in the EFA devices: "
        "`--device /dev/infiniband`, or `vpc.amazonaws.com/efa` among a pod's resources.",
        kind=Kind.WARNING,
        confirmed_by="sockets-between-nodes",
        explains=("nccl-error",),
        unless_before=r".*?Using network IB",
    ),
    in_image(
        "nccl-bootstrap-bug",
        (r"Message truncated : received {:\d+} bytes instead of",),
        "A rank got another set-up message than it expected. NCCL 2.19 and 2.20 have a bug that does this.",
        "Upgrade to a torch with NCCL 2.21.5 or later. If you have one, give every rank the same NCCL and settings.",
        explains=("nccl-error",),
    ),
    in_image(
        "nccl-topology-bug",
        ("Could not find NET with id",),
        "NCCL lost track of an adapter that it had fused with another. That is a bug in releases before 2.27.",
        "Upgrade to NCCL 2.27 or later, which torch has from 2.8 on.",
        explains=("nccl-error", "nccl-warning"),
    ),
    at_launch(
        "host-library",
        ("not found (required by /.singularity.d/libs/", "/.singularity.d/libs/{name}: undefined symbol"),
        "Apptainer bound one of the host's libraries into the container, and it does not fit the image's.",
        "Use a base image at least as new as the host's OS. Or keep the library out: run without `--rocm`, as torch "
        "brings its own ROCm, or have it taken out of `nvliblist.conf`, which `--nv` reads.",
        explains=("glibc-too-old", "libstdcxx-too-old", "undefined-symbol"),
        unless_after=IN_A_WARNING,
    ),
    at_launch(
        "host-python",
        ("No module named 'encodings'",),
        "Python cannot find its own standard library, as when PYTHONHOME or PYTHONPATH is meant for another Python.",
        "Unset both. Slurm and Apptainer pass the host's variables on; `apptainer exec --cleanenv` does not.",
    ),
    at_launch(
        "host-certificates",
        ("suitable TLS CA certificate bundle, invalid path", "FileNotFoundError: [Errno 2] No such file or directory"),
        "A variable names a CA bundle that is not there, as when a container gets the host's variables.",
        "Unset SSL_CERT_FILE, REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE, or bind that file into the container.",
        kind=Kind.CATCHABLE,
        only_after=r"Could not find a |\.load_verify_locations\([^\n]{0,200}\n?[^\n]{0,100}",
    ),
    at_launch(
        "device-variables",
        (
            "HIP_VISIBLE_DEVICES {:contains more devices than|instead of} ROCR_VISIBLE_DEVICES",
            "set ROCR_VISIBLE_DEVICES when HIP/CUDA_VISIBLE_DEVICES",
            "Please use either HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES",
        ),
        "The variables that choose the GPUs conflict. Slurm can set several of them at once, also on NVIDIA's nodes.",
        "Keep one of ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, with the cards that Slurm "
        "gave, and unset the others inside the task that `srun` starts.",
        kind=Kind.CATCHABLE,
        explains=("no-device", "device-ordinal"),
        unless_after=IN_A_WARNING,
    ),
)
