"""Errors on the GPU. torch words most of them in the same way on ROCm, so HIP's forms are here too."""

from opbake.explain.signature import Kind, Signature, at_launch, in_config, in_image
from opbake.explain.signatures.phrases import AFTER_A_DEVICE_ERROR, IN_A_WARNING

SIGNATURES = (
    in_image(
        "torch-without-gpu",
        ("Error: Torch not compiled with CUDA enabled", "Distributed package doesn't have NCCL built in"),
        "This build of torch has no GPU support, or no NCCL.",
        "Install torch from the index for your accelerator, and pin it so that pip does not replace it.",
    ),
    at_launch(
        "device-ordinal",
        ("error: invalid device ordinal", "Duplicate GPU detected"),
        "A rank asked for a GPU that it cannot see, or two ranks took the same one.",
        "Start no more ranks on a node than it has visible GPUs, and select each rank's by LOCAL_RANK. Check "
        "CUDA_VISIBLE_DEVICES; under Slurm, use `--gpus-per-node` instead of `--gpus-per-task`.",
        explains=AFTER_A_DEVICE_ERROR,
    ),
    in_image(
        "arch-not-in-torch",
        ("is not compatible with the current PyTorch installation", "does not include kernels for this GPU"),
        "This build of torch has no device code for this GPU's architecture.",
        "Install a torch built for it; `torch.cuda.get_arch_list()` shows what one has. Then rebuild the ops.",
        kind=Kind.WARNING,
        explains=("no-kernel-image",),
    ),
    in_image(
        "no-kernel-image",
        (
            "no kernel image is available for execution",
            "CUDA error: invalid device function",
            "cudaErrorNoKernelImageForDevice",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
        ),
        "The op or torch holds no device code for this GPU's architecture.",
        "Rebuild with every card in TORCH_CUDA_ARCH_LIST, or under `archs` in the matrix. If it is torch that lacks "
        "the code, install a torch built for this card. `opbake verify IMAGE --arch ARCH` shows which library it is.",
        explains=AFTER_A_DEVICE_ERROR,
    ),
    in_image(
        "ptx-too-new",
        (
            "the provided PTX was compiled with an unsupported toolchain",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        ),
        "There is no device code for this GPU, and the PTX that is used instead is from a newer toolkit than the "
        "driver.",
        "Build for this card's own architecture, so that no PTX is needed, or upgrade the host's driver.",
        explains=AFTER_A_DEVICE_ERROR,
    ),
    in_image(
        "ptx-rejected",
        (
            "a PTX JIT compilation failed",
            "PTX JIT compiler library not found",
            "device kernel image is invalid",
            "CUDA_ERROR_INVALID_{:PTX|IMAGE}",
        ),
        "The driver could not compile or load the device code that it was given.",
        "Build for this card's own architecture, with a toolkit no newer than the CUDA version that `nvidia-smi` "
        "shows. For Triton, set TRITON_PTXAS_PATH to such a toolkit's `ptxas`.",
        explains=AFTER_A_DEVICE_ERROR,
    ),
    in_config(
        "device-out-of-memory",
        (
            "CUDA out of memory",
            "HIP out of memory",
            "CUDA error: out of memory",
            "HIP error: out of memory",
            "Cuda failure {:\\d* ?}'out of memory'",
            "HIP failure {:\\d* ?}'out of memory'",
            "Failed to CUDA calloc",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "hipErrorOutOfMemory",
            "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            "PT_DEVMEM Allocation failed for size",
        ),
        "The device ran out of memory.",
        "Lower the micro batch size or the sequence length, use gradient checkpointing, or move to a higher ZeRO stage "
        "or to offload. Check that no other process holds the card.",
        explains=AFTER_A_DEVICE_ERROR,
        unless_after=r"(?:\b[Ii]f|to avoid|in case of|to prevent) [^\n.:]{0,40}",
        # A search for the largest batch runs out of memory on purpose.
        unless_before=r"[^\n]{0,80}?(?i:retrying|reducing (?:the )?batch|skipping (?:the |this )?batch)",
    ),
    Signature(
        "device-assert",
        (
            "device-side assert triggered",
            "], thread: [{:[\\d,]+}] Assertion `",
        ),
        "A kernel's own assertion failed. Most often an index is out of range: a token id beyond the embedding, or a "
        "label beyond the classes.",
        "The `Assertion` line names the kernel. `CUDA_LAUNCH_BLOCKING=1` gives the Python line.",
        kind=Kind.FAULT,
        explains=AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "illegal-memory-access",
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
        "driver or card (see `dmesg` for Xid errors). If it passes, find the kernel with `compute-sanitizer`.",
        kind=Kind.FAULT,
        explains=AFTER_A_DEVICE_ERROR,
    ),
    Signature(
        "math-library-error",
        (
            "error: {:(?:CU|HIP)(?:BLAS|DNN|SOLVER|SPARSE)}_STATUS_",
            "Unable to find a valid cuDNN algorithm",
            "RuntimeError: miopenStatus",
        ),
        "A GPU math library failed. They also do when memory is short or an earlier kernel faulted.",
        "Run again with a smaller batch, then with `CUDA_LAUNCH_BLOCKING=1`, to tell the two apart.",
        kind=Kind.SYMPTOM,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "device-error",
        (
            r"CUDA error: {:[\w -]{1,80}}",
            r"HIP error: {:[\w -]{1,80}}",
            ": HIP_ERROR_{:(?!NoDevice)}",
            "Error: CUDA {:unknown error|driver initialization failed}",
        ),
        "The GPU runtime reported an error.",
        "Run `opbake verify IMAGE --device` on this host, to see whether the image and the host's driver work "
        "together. `CUDA_LAUNCH_BLOCKING=1` (`AMD_SERIALIZE_KERNEL=3` on ROCm) shows the failing call.",
        kind=Kind.SYMPTOM,
        catch_all=True,
        unless_after=IN_A_WARNING,
    ),
)
