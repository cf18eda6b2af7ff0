"""The cure for a well-known message, as a public report confirms it. It goes before the general fix."""

import re

_HINTS = {
    "Trainer.*unexpected keyword argument 'tokenizer'": "Pass `processing_class` instead of `tokenizer`.",
    "unexpected keyword argument 'evaluation_strategy'": "Write `eval_strategy` instead.",
    "unexpected keyword argument 'dispatch_batches'": "Upgrade transformers and accelerate together.",
    "SFTTrainer.*keyword argument '(?:max_seq_length|dataset_text_field)'": "Newer trl takes this in `SFTConfig`.",
    "module 'torch' has no attribute 'hpu'": "Import `habana_frameworks.torch.core` first.",
    "undefined symbol: iJIT_": "This torch needs an older MKL: run `conda install mkl=2024.0`.",
    r"flash_attn\w*_cuda.*undefined symbol|GLIBC.*flash_attn": "pip gets a prebuilt flash-attn, unless "
    "`FLASH_ATTENTION_FORCE_BUILD=TRUE` is set.",
    "No module named 'dskernels'": "Install `deepspeed-kernels`, or do not set DS_BUILD_OPS=1.",
    r": --?[\w-]+(?:=\S*)?: (?:command )?not found": "An option was run as a command: end the line above it with a "
    "backslash.",
    ": source: not found": "Only bash has `source`, so run the script with bash, not sh.",
    "CUDA unknown error": "After a driver update, reboot the host. After a suspend, reload the `nvidia_uvm` module.",
    "No HIP GPUs|no ROCm-capable|HIP error: invalid device ordinal": "If ROCR_VISIBLE_DEVICES is set, as under Slurm, "
    "unset HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES: they count from 0 within its list.",
    "direct launched using": "Use `srun --mpi=pmix`, with an MPI that was built for it.",
    "But your machine only has": "Check CUDA_VISIBLE_DEVICES. Under Slurm, use `--gpus-per-node`.",
    "Could not resolve hostname": "Give that name a DNS record or a line in `/etc/hosts`, or use its IP address.",
    r"Got completion .*(?:error|status)[ =]12\b": "On RoCE, set NCCL_IB_GID_INDEX to a routable address.",
    "srcIndex < srcSelectDimSize": "After you add a token, call `resize_token_embeddings`.",
    "InvalidHeaderDeserialization": "If the file is tiny, it was saved empty: remove any override of `state_dict`.",
    "miopenStatusInternalError": "Point MIOPEN_USER_DB_PATH at an empty, writable folder.",
    "during hpu graph capturing": "Set `PT_HPU_ENABLE_LAZY_COLLECTIVES=true`, or run without HPU graphs.",
    "cached in a LocalFileSystem is not supported": "Upgrade datasets.",
    "output tensor must have the same type as input": "ZeRO 3 needs all parameters in one dtype.",
    "zero stage . requires an optimizer": "Add an `optimizer` section to the config, or for inference use stage 0.",
    "intra parallel group is already initialized": "With `zero_hpz_partition_size` above 1, initialize only once.",
    "No such file or directory: .*tmp-checkpoint-": "Nodes that share no disk need `save_on_each_node`.",
    r"Missing key\(s\) in state_dict": "A checkpoint with only adapters needs `load_module_strict=False`.",
    "Tensor is not JSON serializable": "Log numbers with `.item()`. For Trainer's `grad_norm`, upgrade transformers.",
    r"\[Errno (?:13|30)\]|mkdir .*[Pp]ermission denied": "The job's user (`id`) needs permission for that path.",
}


def hint_for(evidence: str) -> str:
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, evidence)), "")
