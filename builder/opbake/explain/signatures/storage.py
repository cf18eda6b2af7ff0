"""Checkpoints, and offload to NVMe."""

from opbake.explain.signature import Kind, Signature, Where
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    Signature(
        "checkpoint-world-size",
        Kind.CAUSE,
        ("The checkpoint being loaded used a DP world size of",),
        "The ZeRO checkpoint was saved with a different number of ranks.",
        "Resume with that many ranks, or convert it with `ds_to_universal.py` and set `checkpoint.load_universal`.",
        Where.LAUNCH,
    ),
    Signature(
        "checkpoint-incomplete",
        Kind.CAUSE,
        (
            "Can't find a valid checkpoint at",
            "Unable to find 'latest' file at",
            "[deepspeed] failed to resume from checkpoint",
        ),
        "The folder does not hold a whole DeepSpeed checkpoint.",
        "Name the folder that has `latest` and `global_step*`, and check that every node sees all ranks' files. A "
        "checkpoint saved with `save_only_model` cannot be resumed.",
        Where.LAUNCH,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "checkpoint-corrupt",
        Kind.CAUSE,
        ("PytorchStreamReader failed", "Error while deserializing header", "invalid load key, "),
        "The checkpoint is cut off or damaged, or is only a Git LFS pointer.",
        "Compare its size with the original, then copy or download it again, or resume from the one before.",
        Where.HOST,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "checkpoint-write-failed",
        Kind.FAULT,
        ("PytorchStreamWriter failed writing file", "] . unexpected pos "),
        "torch could not finish writing a checkpoint. Most often the disk or the quota is full.",
        "Check the free space with `df -h` and your quota, and keep fewer checkpoints.",
        Where.HOST,
    ),
    Signature(
        "checkpoint-weights-only",
        Kind.CAUSE,
        ("Weights only load failed",),
        "From 2.6 on, `torch.load` refuses most Python objects by default, and {package} loads a checkpoint that has "
        "some.",
        "Upgrade DeepSpeed and transformers. For a checkpoint that you trust, pass `weights_only=False`, or set "
        "`TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1`.",
        Where.IMAGE,
    ),
    Signature(
        "nvme-swap-file",
        Kind.CAUSE,
        ("buffer nbytes != file bytes",),
        "An NVMe swap file does not have the size of the tensor that is read back from it.",
        "Check that the disk under `nvme_path` is not full, give each job its own `nvme_path`, and delete swap files "
        "that earlier runs left there.",
        Where.HOST,
        explains=("native-assert",),
    ),
    Signature(
        "nvme-io-failed",
        Kind.FAULT,
        (r"deepspeed_aio_{:\w+}.cpp:{:\d+: [^\r\n]{0,400}?}Assertion", " failed on {...}.swp error = "),
        "DeepSpeed's `async_io` op could not read or write its swap files.",
        "Check that `nvme_path` is on a local disk with free space that supports direct I/O, not on a network or "
        "overlay file system. Then lower `queue_depth` and `thread_count` under `aio`, or raise the host's "
        "`fs.aio-max-nr`.",
        Where.HOST,
    ),
    Signature(
        "pinned-memory-limit",
        Kind.CAUSE,
        ("mlock failed to allocate",),
        "DeepSpeed could not lock the host memory that it needs for offload.",
        "Run with `--ulimit memlock=-1`, or set `pin_memory` to false in the config.",
        Where.LAUNCH,
    ),
    Signature(
        "nvme-buffers",
        Kind.CAUSE,
        ("More elements {...} than buffer size", "Not enough {:(?:swap in )?}buffers"),
        "The buffers for NVMe offload are too small or too few for this model.",
        "Raise `buffer_size` and `buffer_count` under `offload_param` in the config.",
        Where.CONFIG,
    ),
)
