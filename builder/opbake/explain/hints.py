"""A sentence of advice for a well-known message. It goes before the general fix, and leaves the diagnosis as it is."""

import re

_ARGUMENT = "unexpected keyword argument '(?:{})'".format
_ATTRIBUTE = "'(?:{})' object has no attribute '(?:{})".format

_HINTS = {
    # Names that a package has moved or removed, and attributes that DeepSpeed's wrappers lack.
    "Trainer.*" + _ARGUMENT("tokenizer"): "Pass `processing_class` instead of `tokenizer`.",
    _ARGUMENT("evaluation_strategy"): "Write `eval_strategy` instead.",
    _ARGUMENT("dataset_text_field|max_seq_length|packing|beta|max_prompt_length"): "Newer releases of trl take such "
    "settings in `SFTConfig` or `DPOConfig`, where `max_seq_length` is now `max_length`.",
    _ARGUMENT("dispatch_batches|split_batches|even_batches|use_seedable_sampler|keep_torch_compile"): "Upgrade "
    "transformers and accelerate together.",
    _ARGUMENT("num_items_in_batch"): "Add `num_items_in_batch=None` to your `compute_loss`.",
    "cannot import name 'AdamW' from 'transformers": "Use `torch.optim.AdamW` instead.",
    "cannot import name 'prepare_model_for_int8_training'": "Use `prepare_model_for_kbit_training` instead.",
    "cannot import name 'load_metric'": "Metrics have moved to the `evaluate` package.",
    "'packaging' from 'pkg_resources'|module named 'pkg_resources'": "Newer releases of setuptools lack this, so "
    "upgrade the package that imports it, or install `setuptools<70`.",
    r"module 'numpy' has no attribute '(?:float|int|bool|object)'": "NumPy 1.24 removed this alias of the built-in "
    "type.",
    r"No module named 'triton\.ops'": "Triton 3.2 removed this module. Most often an old bitsandbytes imports it.",
    r"(?:module|from|named) 'triton\b": "Install the triton that your torch pins.",
    "module 'torch' has no attribute 'hpu'": "Import `habana_frameworks.torch.core` first.",
    _ATTRIBUTE("DynamicCache", "seen_tokens|get_max_length|get_usable_length"): "The model's own code is for an older "
    "transformers. Load it without `trust_remote_code`, or pin the version on its card.",
    _ATTRIBUTE("Dummy(?:Optim|Scheduler)", ""): "This placeholder is replaced only by `accelerator.prepare()` under "
    "DeepSpeed. Check that DeepSpeed is on, or remove `optimizer` and `scheduler` from its config.",
    _ATTRIBUTE("DeepSpeedZeRoOffload", ""): "The engine was made without an optimizer, as for evaluation. Pass an "
    "optimizer to `deepspeed.initialize` or `accelerator.prepare`, and do not evaluate before you train.",
    _ATTRIBUTE("DeepSpeedEngine|PipelineEngine", ""): "If that is an attribute of your model, use `engine.module` or "
    "`accelerator.unwrap_model`.",
    _ATTRIBUTE("Parameter|Tensor", r"ds_\w+|partition_numel|all_gather"): "ZeRO 3 has not partitioned this parameter. "
    "Create or resize every parameter before `deepspeed.initialize`, or under `deepspeed.zero.Init`.",
    _ATTRIBUTE("dict", "_in_forward"): "Upgrade DeepSpeed: its older releases do not work with torch 2.5 and later.",
    r"`?(?:Accelerator|Partial)State`?'? object has no attribute": "Create TrainingArguments before any Accelerator, "
    "and only once, because it resets Accelerate's state.",
    # Members of a family of failures that have a more exact cure than the family's.
    "undefined symbol: iJIT_": "This torch needs an older MKL: run `conda install mkl=2024.0`, or install torch with "
    "pip.",
    "undefined symbol: nccl": "Check that only one `nvidia-nccl` wheel is installed, and that no other `libnccl` comes "
    "first.",
    r"(?:undefined symbol: |symbol )_*nvJitLink": "Put the `lib` folder of the `nvidia-nvjitlink` wheel first on "
    "LD_LIBRARY_PATH, or unset that variable.",
    r"flash_attn\w*_cuda.*(?:undefined symbol|GLIBC)|GLIBC.*flash_attn": "flash-attn downloads a prebuilt wheel even "
    "when pip builds it. Set `FLASH_ATTENTION_FORCE_BUILD=TRUE` to compile it from source, or take an older release.",
    r"libcuda\.so|-lcuda\b": "`libcuda.so` comes from the driver, not from the toolkit.",
    "parameter packs not expanded": "nvcc before 11.6.2 cannot read the headers of gcc 11, and works with gcc 10.",
    r"__(?:half|nv_bfloat16)2?\b.*(?:undefined|no operator|more than one)|no operator .*__half": "Half-precision code "
    "needs a newer GPU: take the old architectures out of TORCH_CUDA_ARCH_LIST, or upgrade the package.",
    r"/format:.*expected an identifier for the attribute name": "HIP's headers define `__noinline__`, which this g++'s "
    "`<format>` uses. Set CXX to an older g++, or use a newer ROCm.",
    "invalid command 'bdist_wheel'": "Run `pip install wheel`.",
    r"pre-compile sparse_attn": "`sparse_attn` needs torch 1, so set `DS_BUILD_SPARSE_ATTN=0`.",
    r"pre-compile evoformer_attn": "Set CUTLASS_PATH, or `DS_BUILD_EVOFORMER_ATTN=0`.",
    r"pre-compile fp_quantizer": "Install the triton that the warning names, or set `DS_BUILD_FP_QUANTIZER=0`.",
    r"pre-compile gds": "Set `DS_BUILD_GDS=0` unless you use GPUDirect Storage.",
    "No module named 'dskernels'": "Install `deepspeed-kernels`, or set `DS_BUILD_CUTLASS_OPS=0 "
    "DS_BUILD_RAGGED_DEVICE_OPS=0`.",
    r"\baio\.lib|cufile\.lib": "This op cannot be built on Windows. Set `DS_BUILD_AIO=0 DS_BUILD_GDS=0`, or use WSL 2.",
    r": --?[\w-]+(?:=\S*)?: (?:command )?not found": "An option was run as a command. Check that the line above it "
    "ends in a backslash, with no space after it.",
    r"connect.*\[127\.0\.[01]\.1\]": "Between nodes, a loopback address comes from a host name that `/etc/hosts` maps "
    "to it.",
    "CUDA unknown error": "After a driver update, reboot the host. After a suspend, reload the `nvidia_uvm` module.",
    "But your machine only has": "Check CUDA_VISIBLE_DEVICES. Under Slurm, use `--gpus-per-node`.",
    "WinError|No module named 'fcntl'": "Most of DeepSpeed needs Linux. On Windows, use WSL 2.",
    "Could not resolve hostname": "Give that name a DNS record or a line in `/etc/hosts`, or use its IP address.",
    "Host key verification failed": "Add each node to `known_hosts`, or set `StrictHostKeyChecking no` for them.",
    r"Permission denied \(publickey": "Put your public key in `authorized_keys` on every node, as `ssh-copy-id` does.",
    r"ssh: connect to host .*refused": "Start sshd there, or name its port with `--ssh_port`.",
    r"Got completion .*(?:error|status)[ =]12\b": "On RoCE, set NCCL_IB_GID_INDEX to a routable address (`show_gids` "
    "lists them). On a congested network, raise NCCL_IB_TIMEOUT.",
    "srcIndex < srcSelectDimSize|vectorized gather kernel index out of bounds": "After you add a token, such as a "
    "`pad_token`, call `resize_token_embeddings`. Also check the sequence length against the model's positions.",
    "Attempting to unscale FP16": "Keep the trainable parameters in fp32 under fp16 mixed precision, or use bf16.",
    "InvalidHeaderDeserialization|HeaderTooSmall|MetadataIncompleteBuffer": "If the file is tiny, it was saved empty: "
    "remove any override of `state_dict`, and save it again.",
    "during hpu graph capturing": "Set `PT_HPU_ENABLE_LAZY_COLLECTIVES=true`, or run without HPU graphs.",
    r"cached in a LocalFileSystem is not supported|'\*\*' can only be an entire path": "Upgrade datasets, or install "
    "the fsspec that it was released with.",
    # What the training libraries say about a model or its data, in a way that hides the cure.
    "Expected to have finished reduction": "Some parameters get no gradient. Freeze them, or set "
    "`find_unused_parameters` (`ddp_find_unused_parameters` in Trainer).",
    "output tensor must have the same type as input|uniform dtype|only one unique element in": "ZeRO 3 gathers "
    "parameters of one dtype. Cast the adapters to the model's, and for 4-bit weights set `bnb_4bit_quant_storage` to "
    "it.",
    r"size of tensor [ab] \(0\)|invalid for input of size 0|dimension 0 with size 0|vec \(0\)": "Under ZeRO 3, a "
    "parameter is empty until it is gathered. Use it under `deepspeed.zero.GatheredParameters`, or use stage 2.",
    "zero stage . requires an optimizer": "Add an `optimizer` section to the config. For a model that is not trained, "
    "use stage 0 or 3.",
    "No backend type associated with device type cpu|Tensors must be CUDA and dense": "NCCL takes only GPU tensors. "
    "Move the tensor to the GPU, or start the process group with `cpu:gloo,cuda:nccl`.",
    "not implemented for '(?:Half|BFloat16)'": "This torch lacks that operator in half precision on this device. Check "
    "that the model is on the GPU, use fp32 there, or upgrade torch.",
    "intra parallel group is already initialized": "With `zero_hpz_partition_size` above 1, call "
    "`deepspeed.initialize` only once in a process, or set it to 1.",
    "No such file or directory: .*tmp-checkpoint-": "Nodes that share no disk need `save_on_each_node`.",
    "No inf checks were recorded": "No parameter got a gradient. Check `requires_grad`, and use only one loss scaler.",
    "probability tensor contains either": "The logits are not finite. Use bf16 instead of fp16, and check the weights.",
    "parameter group that doesn't match|different number of parameter groups": "Resume with the same trainable "
    "parameters and optimizer, or pass `load_optimizer_states=False`.",
    r"(?:Missing|Unexpected) key\(s\) in state_dict": "Compare the names with the model's. A checkpoint with only "
    "adapters needs `load_module_strict=False`, and a ZeRO checkpoint needs `zero_to_fp32.py`.",
    "tensors share memory|contained shared tensors|invalid python storage": "Save with `safe_serialization=False` "
    "(`save_safetensors=False` in Trainer), and under ZeRO 3 gather the weights first.",
    "Tensor is not JSON serializable": "Log numbers with `.item()`. If it is Trainer's `grad_norm`, upgrade "
    "transformers.",
    "DataLoader worker .*(?:exited unexpectedly|is killed)": "Run with `num_workers=0` to see the worker's error. If "
    "there is none, check the host's memory and `--shm-size`.",
    "Only Tensors of floating point|purely quantized models": "Quantized weights cannot be trained. Freeze them, and "
    "train LoRA adapters.",
    "Unable to create tensor|expected sequence of length|stack expects each tensor to be equal": "The samples differ "
    "in length. Use a collator that pads them, and remove the text columns.",
    "model did not return a loss": "Give each batch `labels`, and check `remove_unused_columns`.",
}
_NOT_WRITABLE = re.compile("(?i)permission denied|read-only file system")


def hint_for(evidence: str, *, is_unknown: bool) -> str:
    """Return the first hint whose pattern is in the evidence. `is_unknown` says that no signature has advice."""
    for pattern, hint in _HINTS.items():
        if re.search(pattern, evidence):
            return hint
    if is_unknown and _NOT_WRITABLE.search(evidence):
        return (
            "Check that the job's user (`id`) has permission for that path. In a container, mount a writable folder "
            "there, or point HOME and the caches at one."
        )
    return ""
