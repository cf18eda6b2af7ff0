"""NVIDIA's driver and NVML, and whether the process can reach a GPU at all."""

from opbake.explain.signature import Kind, at_launch, on_host
from opbake.explain.signatures.phrases import AFTER_A_DEVICE_ERROR, IN_A_WARNING

SIGNATURES = (
    on_host(
        "driver-too-old",
        (
            "The NVIDIA driver on your system is too old",
            "CUDA driver version is insufficient for CUDA runtime version",
            "unsatisfied condition: cuda>=",
            "was detected and compatibility mode is UNAVAILABLE",
            "API call is not supported in the installed CUDA driver",
        ),
        "The host's NVIDIA driver is older than this CUDA runtime needs, or the container was given no driver.",
        "Compare the CUDA version that `nvidia-smi` shows with `torch.version.cuda`. Upgrade the host's driver "
        "(525 for CUDA 12, 580 for CUDA 13), or use an image with an older CUDA.",
        explains=("no-device", *AFTER_A_DEVICE_ERROR),
    ),
    on_host(
        "driver-mismatch",
        (
            "Driver/library version mismatch",
            "driver/library version mismatch",
            "system has unsupported display driver / cuda driver combination",
            "forward compatibility was attempted on non supported HW",
        ),
        "NVIDIA's kernel module and its libraries are from different driver versions.",
        "After a driver upgrade, reboot the host. In a container, take `/usr/local/cuda/compat` off the library path.",
        explains=("no-device", *AFTER_A_DEVICE_ERROR),
    ),
    on_host(
        "fabric-manager-down",
        ("system not yet initialized",),
        "CUDA cannot start because the host's NVSwitch fabric is not set up.",
        "Start `nvidia-fabricmanager` on the host, in exactly the same version as the driver.",
        explains=("no-device", *AFTER_A_DEVICE_ERROR),
    ),
    at_launch(
        "no-device",
        (
            "Error: Found no NVIDIA driver on your system",
            "Error: No {:CUDA|HIP} GPUs are available",
            "error: no {:CUDA|ROCm}-capable device is detected",
            "ProcessGroupNCCL is only supported with GPUs",
            "Error: libcuda.so.1: cannot open shared object file",
            "could not select device driver {...} with capabilities",
            "unresolvable CDI devices",
            "Unable to proceed, no GPU resources available",
        ),
        "The process sees no GPU, or no driver for one.",
        "Check CUDA_VISIBLE_DEVICES, and that a container has the GPU: `--gpus all` with NVIDIA's Container Toolkit, "
        "`--device /dev/kfd --device /dev/dri` for AMD, `--nv` in Apptainer. Over ssh, other nodes get their variables "
        "from `.deepspeed_env`. `opbake doctor` checks the host.",
        unless_after=IN_A_WARNING,
    ),
    on_host(
        "device-busy",
        ("CUDA-capable device{...}are busy or unavailable",),
        "The GPU refused a new context.",
        "See in `nvidia-smi` whether another process holds it in exclusive mode, and read the host's `dmesg`.",
        kind=Kind.FAULT,
    ),
    on_host(
        "gpu-hardware-error",
        (
            "uncorrectable {:ECC|NVLink} error",
            "GPU has fallen off the bus",
            "GPU is lost",
            "Unable to determine the device handle for GPU",
            ") reason :ECC",
            "NVRM: Xid ({...}): {:48|64|74|79|95|119|120},",
        ),
        "The GPU reported a fault in its memory, its links or its firmware.",
        "Take the node out of service, keep its `dmesg`, and test it: `dcgmi diag -r 3`, or `amd-smi metric --ecc`.",
        explains=("illegal-memory-access", "rocm-gpu-hang", *AFTER_A_DEVICE_ERROR),
        # The name of a counter, as in "uncorrectable ECC errors: 0".
        unless_before=r"s\b",
    ),
    on_host(
        "nvml-access-lost",
        ("Failed to initialize NVML: Unknown Error",),
        "The container may not use the GPU's device nodes. If it could before, a `systemctl daemon-reload` on the "
        "host has probably taken them out of its cgroup.",
        "Restart the container. To prevent it, pass the GPUs by CDI or with `--device /dev/nvidia*`, or use the "
        "`cgroupfs` cgroup driver. If it never worked, set `no-cgroups = false` in the Container Toolkit's config.",
        explains=("no-device", "device-error"),
    ),
    at_launch(
        "nvml-no-permission",
        ("Failed to initialize NVML: {:Insufficient Permissions|GPU access blocked}",),
        "This user may not open the GPU's device nodes.",
        "Add the group that owns `/dev/nvidia*` with `--group-add`. Under SELinux, add `--security-opt label=disable`.",
        explains=("no-device",),
    ),
    on_host(
        "driver-not-loaded",
        (
            "NVIDIA-SMI has failed because it couldn't communicate",
            "NVIDIA-SMI couldn't find libnvidia-ml",
            "NVML Shared Library Not Found",
            "NVMLError_DriverNotLoaded",
            "nvmlInit{...} failed: ",
        ),
        "NVIDIA's driver is not loaded on the host, or its management library (NVML) is not in the container.",
        "Run `nvidia-smi` on the host. If it fails, as it can after a kernel update, reinstall the driver and reboot. "
        "If it works, add `utility` to NVIDIA_DRIVER_CAPABILITIES.",
        kind=Kind.CATCHABLE,
        explains=("no-device",),
        unless_after="Warning: .{0,200}",
    ),
    on_host(
        "cuda-init-warning",
        ("Can't initialize NVML", "CUDA initialization: CUDA {:unknown error|driver initialization failed}"),
        "torch could not start CUDA or NVML, so it sees no GPU.",
        "Run `nvidia-smi` in the container and on the host. Restart the container, or reload the `nvidia_uvm` module.",
        kind=Kind.WARNING,
    ),
)
