"""Container engines, NVIDIA's hook for them, and the limits that they set."""

from opbake.explain.signature import Kind, at_launch, in_image, on_host
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    on_host(
        "hook-no-driver",
        ("nvidia-container-cli: initialization error: {:(?!nvml error: driver/library)}",),
        "NVIDIA's container hook cannot reach the driver on the host.",
        "Check that `nvidia-smi` works on the host, and load or reinstall the driver if it does not.",
    ),
    in_image(
        "driver-in-image",
        ("nvidia-container-cli: mount error: {...}{:file creation failed|file exists}",),
        "NVIDIA's container hook could not mount the driver's files, as when the image has its own copy.",
        "Remove `libnvidia-*` and `libcuda.so*` from the image, and do not build with the NVIDIA runtime.",
        unless_before=r"[^\n]{0,200}read-only",
    ),
    on_host(
        "hook-failed",
        (r"nvidia-container-cli: {:\w+} error", r"nvidia-container-cli.real: {:\w+} error"),
        "NVIDIA's container hook failed before the container started, for the reason on this line.",
        "Run `nvidia-container-cli -k -d /dev/tty info` on the host, and check the devices in `--gpus`.",
        kind=Kind.SYMPTOM,
        catch_all=True,
    ),
    on_host(
        "runtime-missing",
        (
            "unknown or invalid runtime name",
            "Unknown runtime specified",
            "no runtime for {...} is configured",
            "error gathering device information while adding custom device",
        ),
        "The host does not have the container runtime or the device that was asked for.",
        "Load the driver, and register the vendor's runtime (`nvidia-ctk runtime configure`, or "
        "`habanalabs-container-runtime`). Then restart the engine. `opbake doctor` checks the host.",
    ),
    on_host(
        "engine-unreachable",
        ("Cannot connect to the Docker daemon", "permission denied while trying to connect to the {:[Dd]}ocker"),
        "Docker is not running, or this user may not use it.",
        "Start Docker, and add the user to the `docker` group. `opbake doctor` checks the engine.",
    ),
    at_launch(
        "image-not-pulled",
        ("pull access denied for", "manifest unknown", "toomanyrequests: ", "no matching manifest for"),
        "The registry did not give out the image.",
        "Check its name, tag and platform, and log in to the registry.",
    ),
    in_image(
        "entrypoint-failed",
        ("executable file not found in $PATH", "exec format error"),
        "The container's command is not in the image, or is for another CPU architecture.",
        "Check the command's name and its `#!` line, and that the image was built for this machine's architecture.",
    ),
    at_launch(
        "thread-limit",
        (
            "can't start new thread",
            "pthread_create failed",
            "libgomp: Thread creation failed",
            "fork: {:(?:retry: )?}Resource temporarily unavailable",
        ),
        "The process may not start more threads. Old Docker releases also block the call that newer distributions use "
        "for that.",
        "Raise `--pids-limit` and `ulimit -u`, set `OMP_NUM_THREADS` lower, or upgrade Docker.",
        kind=Kind.CATCHABLE,
    ),
    at_launch(
        "open-file-limit",
        ("Too many open files", "received 0 items of ancdata"),
        "The process reached its limit of open files.",
        "Raise it with `ulimit -n` or `--ulimit nofile=65536`, or use fewer data loader workers.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    at_launch(
        "pod-evicted",
        ("The node was low on resource: ", "ephemeral local storage usage exceeds"),
        "Kubernetes evicted the pod because it used too much of the resource on this line.",
        "Request more of it, and write caches and checkpoints to a volume.",
    ),
)
