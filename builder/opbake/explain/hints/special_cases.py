"""Members of a family of failures that have a more exact cure than the family's."""

HINTS = {
    "undefined symbol: iJIT_": "This torch needs an older MKL: run `conda install mkl=2024.0`, or install torch with "
    "pip.",
    "undefined symbol: nccl": "Check that only one `nvidia-nccl` wheel is installed, and that no other `libnccl` comes "
    "first.",
    r"(?:undefined symbol: |symbol )_*nvJitLink": "Put the `lib` folder of the `nvidia-nvjitlink` wheel first on "
    "LD_LIBRARY_PATH, or unset that variable.",
    r"flash_attn\w*_cuda.*(?:undefined symbol|GLIBC)|GLIBC.*flash_attn": "flash-attn downloads a prebuilt wheel even "
    "when pip builds it. Set `FLASH_ATTENTION_FORCE_BUILD=TRUE` to compile it from source, or take an older release.",
    r"libcuda\.so|-lcuda\b": "`libcuda.so` comes from the driver, not from the toolkit.",
    r"libcu(?:dart|blas|sparse|rand)\w*\.so\.\d+: cannot open": "The number in that name is the CUDA release that the "
    "package was built for. Compare it with `torch.version.cuda`.",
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
    "t >= 0 && t < n_classes": "Check that every label is below `num_labels`, or is -100.",
    "Attempting to unscale FP16": "Keep the trainable parameters in fp32 under fp16 mixed precision, or use bf16.",
    "InvalidHeaderDeserialization|HeaderTooSmall|MetadataIncompleteBuffer": "If the file is tiny, it was saved empty: "
    "remove any override of `state_dict`, and save it again.",
    "during hpu graph capturing": "Set `PT_HPU_ENABLE_LAZY_COLLECTIVES=true`, or run without HPU graphs.",
    r"cached in a LocalFileSystem is not supported|'\*\*' can only be an entire path": "Upgrade datasets, or install "
    "the fsspec that it was released with.",
}
