"""Checkpoints, and offload to NVMe."""

from opbake.explain.signature import Kind, at_launch, in_config, in_image, on_host
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    at_launch(
        "checkpoint-world-size",
        ("The checkpoint being loaded used a DP world size of",),
        "The ZeRO checkpoint was saved with a different number of ranks.",
        "Resume with that many ranks, or convert it with `ds_to_universal.py` and set `checkpoint.load_universal`.",
    ),
    at_launch(
        "checkpoint-incomplete",
        (
            "Can't find a valid checkpoint at",
            "Unable to find 'latest' file at",
            "[deepspeed] failed to resume from checkpoint",
        ),
        "The folder does not hold a whole DeepSpeed checkpoint.",
        "Name the folder that has `latest` and `global_step*`, and check that every node sees all ranks' files. A "
        "checkpoint saved with `save_only_model` cannot be resumed.",
        unless_after=IN_A_WARNING,
    ),
    on_host(
        "checkpoint-corrupt",
        ("PytorchStreamReader failed", "Error while deserializing header", "invalid load key, "),
        "The checkpoint is cut off or damaged, or is only a Git LFS pointer.",
        "Compare its size with the original, then copy or download it again, or resume from the one before.",
        unless_after=IN_A_WARNING,
    ),
    on_host(
        "checkpoint-write-failed",
        ("PytorchStreamWriter failed writing file", "] . unexpected pos "),
        "torch could not finish writing a checkpoint. Most often the disk or the quota is full.",
        "Check the free space with `df -h` and your quota, and keep fewer checkpoints.",
        kind=Kind.FAULT,
    ),
    in_image(
        "checkpoint-weights-only",
        ("Weights only load failed",),
        "From 2.6 on, `torch.load` refuses most Python objects by default, and {package} loads a checkpoint that has "
        "some.",
        "Upgrade DeepSpeed and transformers. For a checkpoint that you trust, pass `weights_only=False`, or set "
        "`TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1`.",
    ),
    on_host(
        "nvme-swap-file",
        ("buffer nbytes != file bytes",),
        "An NVMe swap file does not have the size of the tensor that is read back from it.",
        "Check that the disk under `nvme_path` is not full, and give each job its own `nvme_path`.",
        explains=("native-assert",),
    ),
    on_host(
        "nvme-io-failed",
        (r"deepspeed_aio_{:\w+}.cpp:{:\d+: [^\r\n]{0,400}?}Assertion", " failed on {...}.swp error = "),
        "DeepSpeed's `async_io` op could not read or write its swap files.",
        "Check that `nvme_path` is on a local disk that has free space and supports direct I/O.",
        kind=Kind.FAULT,
    ),
    at_launch(
        "pinned-memory-limit",
        ("mlock failed to allocate",),
        "DeepSpeed could not lock the host memory that it needs for offload.",
        "Run with `--ulimit memlock=-1`, or set `pin_memory` to false in the config.",
    ),
    in_config(
        "nvme-buffers",
        ("More elements {...} than buffer size", "Not enough {:(?:swap in )?}buffers"),
        "The buffers for NVMe offload are too small or too few for this model.",
        "Raise `buffer_size` and `buffer_count` under `offload_param` in the config.",
    ),
)
