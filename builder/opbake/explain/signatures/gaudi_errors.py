"""Intel Gaudi's bridge, runtime and driver."""

from opbake.explain.signature import Kind, Signature, in_image, on_host
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    in_image(
        "gaudi-version-mismatch",
        (
            "has been validated for SynapseAI {...} but the driver version is",
            "has been validated for SynapseAI {...} but habana-{:frameworks|torch-plugin}",
        ),
        "The Gaudi software and the driver or bridge under it are from different releases.",
        "Use the image, optimum-habana and DeepSpeed for the release that `hl-smi` shows on the host.",
        kind=Kind.WARNING,
        explains=("gaudi-device-acquire", "gaudi-error", "segmentation-fault"),
    ),
    in_image(
        "gaudi-torch-mismatch",
        ("Compile-time major/minor PyTorch version {...} differs from run-time",),
        "Habana's bridge was built for another torch. pip has probably replaced the image's own.",
        "Start again from the Gaudi image, and pin its torch in a constraints file for all that you install.",
    ),
    in_image(
        "gaudi-bridge-missing",
        ("HPU_Accelerator requires habana_frameworks", "Error: No module named 'habana_frameworks"),
        "This Python does not have Habana's bridge for torch.",
        "Use the Gaudi image's own Python, or a virtualenv made with `--system-site-packages`.",
        unless_after=IN_A_WARNING,
    ),
    on_host(
        "gaudi-device-busy",
        ("[Device already acquired]",),
        "The Gaudi card is already in use, and each card serves one process at a time.",
        "End the processes that `hl-smi` lists, and start no more ranks than there are free cards.",
        explains=("gaudi-device-acquire", "gaudi-error"),
    ),
    Signature(
        "gaudi-device-acquire",
        ("Device acquire failed",),
        "The process could not get a Gaudi card. Each card serves one process at a time.",
        "Run `hl-smi` in the container. No cards: use `--runtime=habana` and HABANA_VISIBLE_DEVICES. All in use: end "
        "the processes left from an earlier run, or start fewer ranks. Free cards: match the image's release to the "
        "driver's.",
        kind=Kind.FAULT,
        explains=("gaudi-error",),
    ),
    Signature(
        "gaudi-no-progress",
        (
            "tdr timeout - ",
            "No progress error",
            "Compute or dma timeout",
            "No progress on any {:stream|completion group}",
            r"no progress in {:\d+} us on cg",
        ),
        "A Gaudi card made no progress until its time-out, so the runtime killed the process. The signals that "
        "follow are only that clean-up.",
        "Read `dfa_log.txt` under HABANA_LOGS for the stalled queue, and see whether every rank reached the same "
        "collective. `opbake ops CONFIG --accel gaudi` finds settings that need a GPU, and `opbake verify IMAGE "
        "--device --soak 10m --ranks N` shows whether the image and host are sound.",
        kind=Kind.FAULT,
        explains=("gaudi-critical-error", "gaudi-error", "killed"),
        unless_after=r"\[info *\](?:\[[^]]*\])* ?(?:\w+: )?",
    ),
    Signature(
        "gaudi-critical-error",
        ("Synapse detected a device critical error", "DFA detected, see separate file"),
        "The Gaudi runtime found an error from which the card cannot recover, and killed the process.",
        "Read `dfa_log.txt` under HABANA_LOGS, and the host's `dmesg`. Test the card with `hl_qual`.",
        kind=Kind.FAULT,
        explains=("gaudi-error", "killed"),
    ),
    Signature(
        "gaudi-error",
        ("synStatus{:[= ]+[1-9]}", "FATAL ERROR :: MODULE:{:(?!PT_DEVMEM Allocation)}", "Graph compile failed"),
        "A call into the Gaudi runtime failed.",
        "Run again with `ENABLE_CONSOLE=true LOG_LEVEL_ALL=4` for the runtime's own errors, and check that the "
        "image's release is the one that `hl-smi` shows. Other nodes get Gaudi's variables only from `.deepspeed_env`.",
        kind=Kind.SYMPTOM,
    ),
)
