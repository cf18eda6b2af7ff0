"""AMD's toolkit, runtime and driver."""

from opbake.explain.signature import Kind, Signature, at_launch, in_image, on_host
from opbake.explain.signatures.phrases import program_not_found

SIGNATURES = (
    in_image(
        "rocm-no-device-code",
        (
            "hipErrorNoBinaryForGpu",
            "Unable to find code object for all current devices",
            "HIP error: invalid device function",
            "HIP error: no kernel image is available",
            "hipErrorInvalidDeviceFunction",
            "rocBLAS error: Cannot read {...}TensileLibrary",
            "No compatible code objects found for",
            "Cannot find CO in the bundle",
            "HSA_STATUS_ERROR_INVALID_ISA",
            "hip_global.cpp:{...}Module not initialized",
        ),
        "The op, torch or a ROCm library holds no device code for this card's `gfx` target.",
        "Find the target with `rocminfo`, and rebuild with it in PYTORCH_ROCM_ARCH, or under `archs` in the matrix. "
        "`HSA_OVERRIDE_GFX_VERSION` lets some Radeon cards run code for a similar card; unset it on all others. "
        "Hide an integrated GPU with HIP_VISIBLE_DEVICES.",
        explains=("no-kernel-image", "device-error", "math-library-error"),
    ),
    in_image(
        "rocminfo-missing",
        (
            "Could not detect ROCm GPU architecture",
            *program_not_found("rocminfo", "rocm_agent_enumerator"),
        ),
        "A library runs `rocminfo` to learn the GPU's architecture, and it is not on PATH or did not work.",
        "Install the `rocminfo` package, and put `/opt/rocm/bin` on PATH.",
    ),
    in_image(
        "hipcc-missing",
        (
            "ROCM_HOME environment variable is not set",
            "ROCM_HOME does not exist, unable to compile",
            *program_not_found("hipcc"),
            "cannot find ROCm device library",
            "cannot find HIP runtime",
            "Could not detect ROCm version",
        ),
        "ROCm's compiler is missing or incomplete. torch's wheels bring only the runtime.",
        "Install `rocm-hip-sdk` in the version of `torch.version.hip`, and set ROCM_HOME and ROCM_PATH to it.",
    ),
    in_image(
        "rocm-unsupported-arch",
        (
            "invalid target ID '",
            "unsupported HIP gpu architecture",
            "cannot determine {:amdgcn|AMDGPU} architecture",
            "Unsupported PYTORCH_ROCM_ARCH entry",
        ),
        "hipcc was given no `gfx` target, or one that it does not know.",
        'Set PYTORCH_ROCM_ARCH, for example to "gfx90a;gfx942". A new card needs a ROCm release that supports it.',
    ),
    at_launch(
        "rocm-device-access",
        ("Unable to open /dev/kfd read-write", "ROCk module is NOT loaded", "Driver not initialized (amdgpu not found"),
        "This user cannot open `/dev/kfd`, or the host has not loaded the amdgpu driver.",
        "Run the container with `--device /dev/kfd --device /dev/dri` and the groups that own them, usually `video` "
        "and `render` (`--group-add keep-groups` in rootless Podman).",
        kind=Kind.WARNING,
        explains=("no-device", "rocminfo-missing", "python-exception"),
    ),
    at_launch(
        "rocm-scratch-reclaim",
        ("HSA_NO_SCRATCH_RECLAIM{:(?:=1)?} must be set",),
        "RCCL requires HSA_NO_SCRATCH_RECLAIM with this ROCm and firmware, and newer releases stop without it.",
        "Set `HSA_NO_SCRATCH_RECLAIM=1` for every rank, for example under `env:` in the matrix.",
        kind=Kind.CATCHABLE,
        explains=("nccl-error",),
    ),
    on_host(
        "rocm-host-settings",
        ('Missing "{:iommu=pt|amd_iommu=on}" from kernel command line',),
        "The host was booted without the IOMMU option on this line, and RCCL warns that transfers between GPUs can "
        "then hang.",
        "Add `amd_iommu=on iommu=pt` to the host's kernel command line, and reboot.",
        kind=Kind.WARNING,
        explains=("collective-timeout",),
    ),
    in_image(
        "hipblaslt-unsupported",
        ("Error: Attempting to use hipBLASLt on {:an?} unsupported architecture",),
        "This torch uses hipBLASLt, which does not support this card.",
        "Set `TORCH_BLAS_PREFER_HIPBLASLT=0`, or upgrade torch.",
    ),
    at_launch(
        "miopen-cache",
        (
            "MIOpen Error: {...}{:sqlite|[Dd]atabase|Permission denied}",
            "MIOpen(HIP): Error {...}{:readonly database|unable to open database}",
        ),
        "MIOpen cannot use its kernel database, which is read-only or shared with other nodes.",
        "Set MIOPEN_USER_DB_PATH and MIOPEN_CUSTOM_CACHE_DIR to a writable folder on a local disk.",
    ),
    Signature(
        "rocm-gpu-hang",
        (
            "HW Exception by GPU node",
            "reason :GPU Hang",
            "amdgpu: GPU reset begin",
            "ring {...} timeout, signaled seq",
            "MES failed to respond to msg",
            "HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception",
        ),
        "The AMD GPU hung or raised a hardware exception. A kernel, the host's driver or firmware, and the card can "
        "each do that.",
        "Read the host's `dmesg` for amdgpu lines, and run `opbake verify IMAGE --device --soak 10m --ranks N`. If "
        "an older image passes on this host, `opbake diff` the two; if every image fails, suspect driver, firmware "
        "or card; if only your job does, run it with `AMD_SERIALIZE_KERNEL=3`.",
        kind=Kind.FAULT,
    ),
    Signature(
        "rocm-memory-fault",
        (
            "Memory access fault by GPU node",
            "Memory critical error by agent node",
            "HSA_STATUS_ERROR_MEMORY_{:APERTURE_VIOLATION|FAULT}",
            "[gfxhub{:\\d?}] {:(?:no-)?(?:retry )?}page fault",
        ),
        "A kernel on the AMD GPU touched memory that is not mapped for it.",
        "Run with `AMD_SERIALIZE_KERNEL=3 AMD_LOG_LEVEL=3`: the last kernel logged is the one. If `opbake verify IMAGE "
        "--device --soak 10m` fails too, check that the host's driver supports the image's ROCm.",
        kind=Kind.FAULT,
    ),
)
