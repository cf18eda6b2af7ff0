"""What DeepSpeed, Accelerate and transformers refuse in the way that training is set up."""

from opbake.explain.signature import Kind, at_launch, in_config, in_image

TRAINER_ON_CPU = in_config(
    "trainer-on-cpu",
    (),
    "On CPU ranks, Trainer and DeepSpeed count the ranks differently, so the `train_batch_size` that Trainer fills in "
    "fails DeepSpeed's batch size check.",
    "For ZeRO 2, pass `use_cpu=True` to TrainingArguments. For ZeRO 3, also use `accelerate launch` with "
    '`zero3_init_flag: true`; or set `ACCELERATE_USE_DEEPSPEED=true`, create `PartialState(backend="gloo")` first, '
    'and set `use_configured_state` in `accelerator_config`. See "Trainer on the CPU" in docs/troubleshooting.md.',
)

SIGNATURES = (
    in_config(
        "batch-size-mismatch",
        ("Check batch related parameters. train_batch_size is not equal",),
        "`train_batch_size` is not `train_micro_batch_size_per_gpu` times `gradient_accumulation_steps` times the "
        "number of ranks.",
        'Remove `train_batch_size` so that DeepSpeed computes it, or make the three agree. If they are "auto", check '
        "that a launcher started the ranks. On CPU ranks, Trainer needs `use_cpu=True`.",
    ),
    in_config(
        "batch-size-missing",
        (
            "Either train_batch_size or train_micro_batch_size_per_gpu needs to be provided",
            "requires you to pass at least one of training or evaluation dataloaders",
        ),
        "DeepSpeed was given no batch size.",
        "Set `train_micro_batch_size_per_gpu` to a number, or pass a data loader to `accelerator.prepare()`.",
    ),
    in_config(
        "auto-not-filled",
        (
            "not supported between instances of 'str' and '{:int|float}'",
            "not supported between instances of '{:int|float}' and 'str'",
            "unsupported operand type(s) for {...}'str'",
            "can't multiply sequence by non-int of type",
        ),
        'DeepSpeed found text where it needs a number. Most often that is "auto", which only Trainer and Accelerate '
        "fill in.",
        'Replace "auto" and quoted numbers in the config, as in `train_batch_size` or `lr`, with numbers.',
        only_after=r"deepspeed/runtime/(?:config|lr_schedules|engine)\.py(?:(?!File ).){0,400}",
    ),
    at_launch(
        "config-not-found",
        ("Expected a string path to an existing deepspeed config", "DeepSpeed requires --deepspeed_config to specify"),
        "The DeepSpeed config was not given, or there is no file at that path.",
        "Pass the config's absolute path, and check that the file exists in the container and on every node.",
    ),
    in_config(
        "config-disagrees",
        ("Please correct the following DeepSpeed config values that mismatch",),
        "The keys listed below this line have one value in the DeepSpeed config and another in the script's arguments.",
        'Set those keys to "auto" in the DeepSpeed config, or give both places the same value.',
    ),
    in_config(
        "accelerate-config-clash",
        ("the following accelerate config variables will be ignored",),
        "The Accelerate config has `deepspeed_config_file` and also settings that belong in that file.",
        "Remove the listed keys, such as `mixed_precision` and `zero_stage`, from the Accelerate config.",
    ),
    in_config(
        "offload-client-optimizer",
        ("You are using ZeRO-Offload with a client provided optimizer",),
        "The config has `offload_optimizer`, and the script passes DeepSpeed an optimizer that is not DeepSpeed's CPU "
        "one.",
        "Use `DeepSpeedCPUAdam` or an `optimizer` section in the config, which both need the `cpu_adam` op. To keep "
        "your optimizer, set `zero_force_ds_cpu_optimizer` to false.",
    ),
    in_config(
        "optimizer-on-wrong-device",
        ("param is on {...} and must be 'cpu'", "Error: expected input to be on cuda"),
        "The optimizer and the parameters are on different devices: CPU optimizers need offload, and fused ones do "
        "not work with it.",
        "Use `DeepSpeedCPUAdam` with `zero_optimization.offload_optimizer`, and `FusedAdam` without it.",
    ),
    in_config(
        "optimizer-twice",
        (
            "You cannot specify {:an optimizer|a scheduler} in the config file and in the code",
            "You cannot create a `Dummy{:Optim|Scheduler}` without specifying",
        ),
        "The optimizer or scheduler must be set either in the DeepSpeed config or in the script, and it is in both or "
        "neither.",
        "Remove the `optimizer` and `scheduler` sections from the config, or keep them and use Accelerate's "
        "`DummyOptim` and `DummyScheduler`.",
    ),
    in_config(
        "optimizer-unsupported",
        ("is not a supported DeepSpeed Optimizer",),
        "This DeepSpeed release does not know the config's `optimizer.type`. The 1-bit optimizers were removed in "
        "0.19.7.",
        "Use Adam, AdamW, Lamb or Lion, or the exact name of a class in `torch.optim`.",
    ),
    in_image(
        "no-sync-with-zero",
        ("no_sync context manager is incompatible with gradient partitioning",),
        "This is version skew: DeepSpeed 0.16 and later refuse `no_sync` under ZeRO 2 and 3, and older releases of "
        "transformers and accelerate call it when they accumulate gradients.",
        "Upgrade transformers and accelerate, or pin DeepSpeed 0.15.4. In your own code, remove the call.",
    ),
    in_config(
        "zero3-device-map",
        (
            "Zero-3 is not compatible with {...}device_map",
            "train a model that has been loaded with `device_map='auto'`",
        ),
        "The model is loaded with `device_map`, which places it on the GPUs, while DeepSpeed has to do that itself.",
        "Remove `device_map` and `low_cpu_mem_usage` from `from_pretrained`, or use ZeRO stage 2.",
    ),
    in_config(
        "zero3-empty-parameter",
        (
            "'weight' must be 2-D",
            "size mismatch for {...} torch.Size([0])",
            r"Recomputed values for the following tensors have different metadata{:(?=[\s\S]{0,900}Size\(\[0\]\))}",
        ),
        "A parameter was empty when it was used. ZeRO 3 partitions each one, and gathers it only inside the DeepSpeed "
        "engine.",
        "Start even one rank with a launcher, and pass every model through `deepspeed.initialize`, or use "
        "`deepspeed.zero.GatheredParameters`. Save with `stage3_gather_16bit_weights_on_model_save` or "
        "`zero_to_fp32.py`, and checkpoint activations with `use_reentrant=True`.",
    ),
    in_config(
        "zero3-order-changed",
        (
            "still have inflight params",
            "'status': '{:NOT_AVAILABLE|INFLIGHT}'",
            "Cannot partition a param in flight",
            "tracing error at step",
        ),
        "ZeRO 3 lost track of a parameter, as it does when the order of modules changes from step to step.",
        "Upgrade DeepSpeed, and mark such modules with `deepspeed.utils.set_z3_leaf_modules`. Setting "
        "`stage3_prefetch_bucket_size` to 0, or ZeRO stage 2, also avoids it.",
        kind=Kind.FAULT,
    ),
    in_config(
        "gradient-reduced-twice",
        ("Gradient computed twice for this partition", "Expected to mark a variable ready only once"),
        "A parameter got its gradient twice in one backward pass, as with reentrant activation checkpointing of "
        "shared weights.",
        "Checkpoint activations with `use_reentrant=False`, or use ZeRO stage 1 or 3.",
    ),
    in_config(
        "nothing-to-train",
        ("optimizer got an empty parameter list", "element 0 of tensors does not require grad"),
        "No parameter, or no input of a checkpointed block, has `requires_grad` set.",
        "Check which parameters are frozen. With adapters and activation checkpointing, call "
        "`model.enable_input_require_grads()`.",
    ),
    in_config(
        "empty-parameter-group",
        (
            "expected a non-empty list of Tensors",
            "Error: max() {:arg is an empty|iterable argument is empty}",
            "Error: zip() argument 2 is longer",
        ),
        "One of the optimizer's parameter groups is probably empty, as happens when adapters freeze most of a model.",
        "Drop the empty parameter groups before you make the optimizer and the scheduler.",
        kind=Kind.CATCHABLE,
        only_after=r"(?:deepspeed/runtime/zero/|lr_scheduler\.py).{0,900}",
    ),
    in_config(
        "meta-tensor",
        ("Cannot copy out of meta tensor",),
        "Some weights were never loaded: they are still placeholders on the `meta` device.",
        "Load the model without `device_map` and `low_cpu_mem_usage`. For a quantized model, use ZeRO stage 2.",
    ),
    in_config(
        "precision-unsupported",
        (
            "Type {:fp16|bf16} is not supported",
            "Your setup doesn't support bf16",
            "Bfloat16 is only supported on GPUs with compute capability",
            "bf16 mixed precision requires",
        ),
        "The device does not support the precision that `fp16` or `bf16` asks for, or the process sees no GPU.",
        "Use fp16 on NVIDIA cards older than Ampere, and bf16 or fp32 on the CPU. If the card should support it, "
        "check `torch.cuda.is_available()`.",
    ),
    in_config(
        "dtype-mismatch",
        (
            "must have the same dtype, but got",
            "Error: expected mat1 and mat2 to have the same dtype",
            "Error: expected scalar type {...} but found",
            "Input type ({...}) and {:weight|bias} type (",
            "Error: Found dtype {...} but expected",
            "Attempting to unscale FP16 gradients",
        ),
        "Tensors of different types, or on different devices, met in one operation.",
        "DeepSpeed casts the model to the config's `fp16` or `bf16`, but not the inputs. Cast them to the model's "
        "dtype, or run that part under `torch.autocast`.",
        kind=Kind.SYMPTOM,
    ),
    in_config(
        "device-mismatch",
        ("Expected all tensors to be on the same device",),
        "One operation was given tensors on different devices.",
        "Move the inputs to `engine.device`. If the last frame is in DeepSpeed's optimizer, upgrade DeepSpeed.",
        kind=Kind.SYMPTOM,
    ),
)
