"""NVIDIA's driver and devices. torch words most of these errors alike on ROCm, so HIP's forms are here too."""

from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import IN_A_WARNING

_AFTER_A_DEVICE_ERROR = ("device-error", "math-library-error", "nccl-error")

SIGNATURES = (
    Signature(
        "driver-too-old",
        Kind.CAUSE,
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
        explains=("no-device", *_AFTER_A_DEVICE_ERROR),
    ),
    Signature(
        "driver-mismatch",
        Kind.CAUSE,
        (
            "Driver/library version mismatch",
            "driver/library version mismatch",
            "system has unsupported display driver / cuda driver combination",
            "forward compatibility was attempted on non supported HW",
        ),
        "NVIDIA's kernel module and its libraries are from different driver versions.",
        "After a driver upgrade, reboot the host. In a container, take `/usr/local/cuda/compat` off the library "
        "path, and install no driver packages in the image.",
        explains=("no-device", *_AFTER_A_DEVICE_ERROR),
    ),
    Signature(
        "fabric-manager-down",
        Kind.CAUSE,
        ("system not yet initialized",),
        "CUDA cannot start because the host's NVSwitch fabric is not set up.",
        "Start `nvidia-fabricmanager` on the host, in exactly the driver's version.",
        explains=("no-device", *_AFTER_A_DEVICE_ERROR),
    ),
    Signature(
        "no-device",
        Kind.CAUSE,
        (
            "Error: Found no NVIDIA driver on your system",
            "Error: No {:CUDA|HIP} GPUs are available",
            "error: no {:CUDA|ROCm}-capable device is detected",
            "ProcessGroupNCCL is only supported with GPUs",
            "Error: libcuda.so.1: cannot open shared object file",
            "could not select device driver {...} with capabilities",
            "unresolvable CDI devices",
        ),
        "The process sees no GPU, or no driver for one.",
        "Hand the GPU to the container (NVIDIA: `--gpus all` or `--device nvidia.com/gpu=all`, with the Container "
        "Toolkit; AMD: `--device /dev/kfd --device /dev/dri`), and check CUDA_VISIBLE_DEVICES. `opbake doctor` "
        "checks the host.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "torch-without-gpu",
        Kind.CAUSE,
        ("Error: Torch not compiled with CUDA enabled", "Distributed package doesn't have NCCL built in"),
        "This build of torch has no GPU support, or no NCCL.",
        "Install torch from the index for your accelerator, and pin it so that pip does not replace it.",
    ),
    Signature(
        "device-ordinal",
        Kind.CAUSE,
        ("error: invalid device ordinal", "Duplicate GPU detected"),
        "A rank asked for a GPU that it cannot see, or two ranks took the same one.",
        "Start no more ranks on a node than it has visible GPUs, and select each rank's by LOCAL_RANK.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "device-busy",
        Kind.FAULT,
        ("CUDA-capable device{...}are busy or unavailable",),
        "The GPU refused a new context.",
        "See in `nvidia-smi` whether another process holds it in exclusive mode. If none does, look for Xid errors "
        "in the host's `dmesg`.",
    ),
    Signature(
        "arch-not-in-torch",
        Kind.WARNING,
        ("is not compatible with the current PyTorch installation", "does not include kernels for this GPU"),
        "This build of torch has no device code for this GPU's architecture.",
        "Install a torch built for it; `torch.cuda.get_arch_list()` shows what one has. Then rebuild the ops.",
        explains=("no-kernel-image",),
    ),
    Signature(
        "no-kernel-image",
        Kind.CAUSE,
        (
            "no kernel image is available for execution",
            "CUDA error: invalid device function",
            "cudaErrorNoKernelImageForDevice",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
        ),
        "The op or torch holds no device code for this GPU's architecture.",
        "Rebuild with every card in TORCH_CUDA_ARCH_LIST, or under `archs` in the matrix (PYTORCH_ROCM_ARCH on "
        "ROCm). `opbake verify IMAGE --arch ARCH` shows which library lacks it.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "ptx-too-new",
        Kind.CAUSE,
        (
            "the provided PTX was compiled with an unsupported toolchain",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        ),
        "There is no device code for this GPU, and the PTX that stands in is from a newer toolkit than the driver.",
        "Build for this card's own architecture, so that no PTX is needed, or upgrade the host's driver.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "ptx-rejected",
        Kind.CAUSE,
        (
            "a PTX JIT compilation failed",
            "PTX JIT compiler library not found",
            "device kernel image is invalid",
            "CUDA_ERROR_INVALID_{:PTX|IMAGE}",
        ),
        "The driver could not compile or load the device code that it was given.",
        "Build for this card's own architecture, with a toolkit no newer than the CUDA version that `nvidia-smi` "
        "shows. For Triton, set TRITON_PTXAS_PATH to such a toolkit's `ptxas`.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "device-out-of-memory",
        Kind.CAUSE,
        (
            "CUDA out of memory",
            "HIP out of memory",
            "CUDA error: out of memory",
            "HIP error: out of memory",
            "Cuda failure {:\\d* ?}'out of memory'",
            "HIP failure {:\\d* ?}'out of memory'",
            "Failed to CUDA calloc",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "hipErrorOutOfMemory",
            "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            "PT_DEVMEM Allocation failed for size",
        ),
        "The device ran out of memory.",
        "Lower the micro batch size, checkpoint activations, or move to a higher ZeRO stage or to offload. Check "
        "that no other process holds the card. If much is reserved but unallocated, set "
        "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
        explains=_AFTER_A_DEVICE_ERROR,
        unless_after=r"(?:\b[Ii]f|to avoid|in case of|to prevent) [^\n.:]{0,40}",
        # A search for the largest batch runs out of memory on purpose.
        unless_before=r"[^\n]{0,80}?(?i:retrying|reducing (?:the )?batch|skipping (?:the |this )?batch)",
    ),
    Signature(
        "gpu-hardware-error",
        Kind.CAUSE,
        (
            "uncorrectable {:ECC|NVLink} error",
            "GPU has fallen off the bus",
            "GPU is lost",
            ") reason :ECC",
            "NVRM: Xid ({...}): {:48|64|74|79|95|119|120},",
        ),
        "The GPU reported a fault in its memory, its links or its firmware.",
        "Take the node out of service, keep its `dmesg`, and test it: `dcgmi diag -r 3`, or `amd-smi metric --ecc`.",
        explains=("illegal-memory-access", "rocm-gpu-hang", *_AFTER_A_DEVICE_ERROR),
        # The name of a counter, as in "uncorrectable ECC errors: 0".
        unless_before=r"s\b",
    ),
    Signature(
        "device-assert",
        Kind.FAULT,
        (
            "device-side assert triggered",
            "], thread: [{:[\\d,]+}] Assertion `",
        ),
        "A kernel's own assertion failed. Most often an index is out of range: a token id beyond the embedding, or a "
        "label beyond the classes.",
        "The `Assertion` line names the kernel. Run the same batch on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, "
        "to get the Python line.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "illegal-memory-access",
        Kind.FAULT,
        (
            "an illegal memory access was encountered",
            "an illegal instruction was encountered",
            "error: misaligned address",
            "error: unspecified launch failure",
            "CUDA_ERROR_ILLEGAL_ADDRESS",
        ),
        "A GPU kernel faulted, as when it touches memory that is not its own. The error surfaces in a later call, so "
        "the stack may mislead; the NCCL watchdog, if it reports this, is only the messenger.",
        "Run `opbake verify IMAGE --device --soak 10m --ranks N` on this host. If that fails too, suspect the image, "
        "driver or card (see `dmesg` for Xid errors). If it passes, find the kernel in your job with "
        "`compute-sanitizer`; old fused optimizers overflow on tensors of 2^31 elements or more.",
        explains=_AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "math-library-error",
        Kind.SYMPTOM,
        (
            "error: {:(?:CU|HIP)(?:BLAS|DNN|SOLVER|SPARSE)}_STATUS_",
            "Unable to find a valid cuDNN algorithm",
            "RuntimeError: miopenStatus",
        ),
        "A GPU math library failed. They also do when memory is short or an earlier kernel faulted.",
        "Run again with a smaller batch, then with `CUDA_LAUNCH_BLOCKING=1`. If neither changes it, take other CUDA "
        "folders out of LD_LIBRARY_PATH.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "device-error",
        Kind.SYMPTOM,
        (
            r"CUDA error: {:[\w -]{1,80}}",
            r"HIP error: {:[\w -]{1,80}}",
            "Error: CUDA {:unknown error|driver initialization failed}",
        ),
        "The GPU runtime reported an error.",
        "Run `opbake verify IMAGE --device` on this host, to tell the image and driver from your code. "
        "`CUDA_LAUNCH_BLOCKING=1` (`AMD_SERIALIZE_KERNEL=3` on ROCm) makes the stack point at the failing call.",
        catch_all=True,
        unless_after=IN_A_WARNING,
    ),
)
