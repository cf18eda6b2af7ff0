"""Container engines, NVIDIA's hook for them, and the limits that they set."""

from opbake.explain.signature import Kind, Signature, Where
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    Signature(
        "hook-no-driver",
        Kind.CAUSE,
        ("nvidia-container-cli: initialization error: {:(?!nvml error: driver/library)}",),
        "NVIDIA's container hook cannot reach the driver on the host.",
        "Check that `nvidia-smi` works on the host, and load or reinstall the driver if it does not. With Docker from "
        "Snap or Docker Desktop on Linux, use Docker Engine instead.",
        Where.HOST,
    ),
    Signature(
        "driver-in-image",
        Kind.CAUSE,
        ("nvidia-container-cli: mount error: {...}{:file creation failed|file exists}",),
        "NVIDIA's container hook could not mount the driver's files. Usually the image already has its own copy of "
        "them.",
        "Remove `libnvidia-*` and `libcuda.so*` from the image, and do not build or commit images with the NVIDIA "
        "runtime.",
        Where.IMAGE,
        unless_before=r"[^\n]{0,200}read-only",
    ),
    Signature(
        "hook-failed",
        Kind.SYMPTOM,
        (r"nvidia-container-cli: {:\w+} error", r"nvidia-container-cli.real: {:\w+} error"),
        "NVIDIA's container hook failed before the container started, for the reason on this line.",
        "Run `nvidia-container-cli -k -d /dev/tty info` on the host. Check the devices in `--gpus` or "
        "NVIDIA_VISIBLE_DEVICES, and upgrade the NVIDIA Container Toolkit. Rootless engines need `no-cgroups = true`.",
        Where.HOST,
        catch_all=True,
    ),
    Signature(
        "runtime-missing",
        Kind.CAUSE,
        (
            "unknown or invalid runtime name",
            "Unknown runtime specified",
            "no runtime for {...} is configured",
            "error gathering device information while adding custom device",
        ),
        "The host does not have the container runtime or the device that was asked for.",
        "Load the driver, and register the vendor's runtime (`nvidia-ctk runtime configure`, or "
        "`habanalabs-container-runtime`). Then restart the engine. `opbake doctor` checks the host.",
        Where.HOST,
    ),
    Signature(
        "engine-unreachable",
        Kind.CAUSE,
        ("Cannot connect to the Docker daemon", "permission denied while trying to connect to the {:[Dd]}ocker"),
        "Docker is not running, or this user may not use it.",
        "Start Docker, and add the user to the `docker` group. `opbake doctor` checks the engine.",
        Where.HOST,
    ),
    Signature(
        "image-not-pulled",
        Kind.CAUSE,
        ("pull access denied for", "manifest unknown", "toomanyrequests: ", "no matching manifest for"),
        "The registry did not give out the image.",
        "Check its name, tag and platform, and log in to the registry.",
        Where.LAUNCH,
    ),
    Signature(
        "entrypoint-failed",
        Kind.CAUSE,
        ("executable file not found in $PATH", "exec format error"),
        "The container's command is not in the image, or is for another CPU architecture.",
        "Check the command's name and its `#!` line, and that the image was built for this machine's architecture.",
        Where.IMAGE,
    ),
    Signature(
        "thread-limit",
        Kind.CATCHABLE,
        (
            "can't start new thread",
            "pthread_create failed",
            "libgomp: Thread creation failed",
            "fork: {:(?:retry: )?}Resource temporarily unavailable",
        ),
        "The process may not start more threads. Old Docker releases also block the call that newer distributions use "
        "for that.",
        "Raise `--pids-limit` and `ulimit -u`, set `OMP_NUM_THREADS` lower, or upgrade Docker.",
        Where.LAUNCH,
    ),
    Signature(
        "open-file-limit",
        Kind.CATCHABLE,
        ("Too many open files", "received 0 items of ancdata"),
        "The process reached its limit of open files.",
        "Raise it with `ulimit -n` or `--ulimit nofile=65536`, or use fewer data loader workers.",
        Where.LAUNCH,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "pod-evicted",
        Kind.CAUSE,
        ("The node was low on resource: ", "ephemeral local storage usage exceeds"),
        "Kubernetes evicted the pod because it used too much of the resource on this line.",
        "Request more of it, and write caches and checkpoints to a volume.",
        Where.LAUNCH,
    ),
)
