"""What DeepSpeed's config may hold, as far as it takes to recognise one and to work out its ops."""

from typing import Any

from opbake.model.ops import OPS

ZERO = "zero_optimization"
STAGES = ("0", "1", "2", "3")
DEVICES = ("none", "cpu", "nvme")

ONE_BIT_OPTIMIZERS = ("OneBitAdam", "ZeroOneAdam", "OneBitLamb")
ONE_BIT_REMOVED_IN = "0.19.7"
#: DeepSpeed looks these up in `torch.optim`, so their case matters. It takes its own names in any case.
TORCH_OPTIMIZERS = (
    "SGD", "ASGD", "Adadelta", "Adafactor", "Adamax", "LBFGS", "NAdam", "RAdam", "RMSprop", "Rprop", "SparseAdam",
)  # fmt: skip
_OWN_OPTIMIZERS = (*(name for op in OPS.values() for name in op.optimizers), "MuAdam", "MuAdamW", "MuSGD")
OPTIMIZERS = {name.lower(): name for name in (*_OWN_OPTIMIZERS, *ONE_BIT_OPTIMIZERS, *TORCH_OPTIMIZERS)}

#: Settings, by the first release that refuses them.
REMOVED = {
    "0.19.7": (
        "nebula", "compression_training", "quantize_training", "sparse_attention",
        f"{ZERO}.mics_shard_size", f"{ZERO}.mics_hierarchical_params_gather",
    ),
    "0.19.8": (
        "amp", "sparse_gradients", "eigenvalue", "elasticity", "graph_harvesting", "curriculum_learning",
        "progressive_layer_drop", f"{ZERO}.zeropp_loco_param",
    ),
}  # fmt: skip

#: torch.compile's arguments, which DeepSpeed's `compile` section does not take.
TORCH_COMPILE_KEYS = ("enabled", "disable", "backend", "kwargs", "mode", "fullgraph", "dynamic", "options")
DEEPCOMPILE_ADDED_IN = "0.16.6"
#: The keys of the sections in which DeepSpeed refuses any other. Some may also be written with `stage3_` in front.
STRICT_SECTIONS = {
    "compile": """deepcompile autoep_non_moe free_activation free_activation_threshold offload_activation
        offload_activation_pin_memory offload_opt_states double_buffer symmetric_memory debug_log offload_parameters
        sync_before_reduce sync_after_reduce sync_before_allgather sync_after_allgather keep_int_input_tensors
        keep_all_input_tensors passes""",
    ZERO: """stage contiguous_gradients reduce_scatter reduce_bucket_size use_multi_rank_bucket_allreduce
        allgather_partitions allgather_bucket_size overlap_comm compute_grad_norm retain_gpu_grad_partition_until_step
        load_from_fp32_weights elastic_checkpoint offload_param offload_optimizer zenflow reflow sub_group_size
        cpu_offload_param cpu_offload_use_pin_memory cpu_offload prefetch_bucket_size param_persistence_threshold
        model_persistence_threshold max_live_parameters max_reuse_distance gather_16bit_weights_on_model_save
        module_granularity_threshold use_all_reduce_for_fetch_params allgather_sequential
        gather_fp16_weights_on_model_save ignore_unused_parameters legacy_stage1 round_robin_gradients
        parameter_alignment zero_hpz_partition_size zero_quantized_weights zero_quantized_nontrainable_weights
        zero_quantized_gradients memory_efficient_linear pipeline_loading_checkpoint override_module_apply
        log_trace_cache_warnings enable_sanity_checks save_muon_momentum_buffer_in_memory leaf_module""",
    f"{ZERO}.offload_param": "device nvme_path buffer_count buffer_size max_in_cpu pin_memory",
    f"{ZERO}.offload_optimizer": """device nvme_path buffer_count pin_memory pipeline_read pipeline_write fast_init
        ratio super_offload cpuadam_cores_perc""",
}

# "Own" keys are found only in DeepSpeed's configs. Other programs use the "shared" ones too.
_OWN_SECTIONS = (
    "aio", "autotuning", "data_efficiency", "flops_profiler", "hybrid_engine", "comms_logger", "csv_monitor",
    "torch_autocast",
)  # fmt: skip
_OWN_KEYS = {
    ZERO, *_OWN_SECTIONS, "train_micro_batch_size_per_gpu", "steps_per_print", "wall_clock_breakdown",
    "prescale_gradients", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "communication_data_type",
}  # fmt: skip
_SHARED_SECTIONS = ("optimizer", "scheduler", "fp16", "bf16", "bfloat16", "compile", "checkpoint", "data_types")

NUMBERS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
SECTIONS = (
    *_OWN_SECTIONS,
    *_SHARED_SECTIONS,
    "optimizer.params",
    "scheduler.params",
    "checkpoint.writer",
    "data_efficiency.data_routing",
    "data_efficiency.data_routing.random_ltd",
    *(f"{ZERO}.{name}" for name in ("offload_optimizer", "offload_param", "zenflow", "reflow")),
)
KEYS = {
    *_OWN_KEYS, *_SHARED_SECTIONS, *NUMBERS, *(key for keys in REMOVED.values() for key in keys),
    "activation_checkpointing", "pipeline", "tensor_parallel", "sequence_parallel_size", "tensorboard", "wandb",
    "comet", "dump_state", "memory_breakdown",
}  # fmt: skip


def is_deepspeed_config(tree: dict[str, Any]) -> bool:
    """Recipes and Trainer's state share keys such as `train_batch_size` and `bf16`, but hold mostly others."""
    if _OWN_KEYS & tree.keys():
        return True
    sections = [tree[key] for key in ("optimizer", "fp16", "bf16") if isinstance(tree.get(key), dict)]
    if any(section.keys() & {"type", "enabled"} for section in sections):
        return True
    return bool(tree) and 2 * len(KEYS & tree.keys()) >= len(tree)
