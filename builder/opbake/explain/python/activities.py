"""What a job was doing when an exception ended it, and how to narrow such a failure down."""

import re

from opbake.explain.python.frames import Frame

# Each pattern is tried on a frame's path and function.
_STEPS = {
    r"op_builder/|cpp_extension\.py|hipify": "It happened while an op was being built. Use a DeepSpeed and a torch "
    "from the same period, with the toolkit that torch was built with.",
    r"zero_to_fp32|ds_to_universal": "It happened in a checkpoint conversion. Use the script of the newest DeepSpeed, "
    "on the folder that has `latest` and every rank's files.",
    r"\w*load\w*_checkpoint|_from_checkpoint|load_state": "It happened while a checkpoint was being loaded. Resume "
    "with the same ZeRO stage, number of GPUs, trainable parameters and DeepSpeed version that saved it.",
    r"save\w*_(?:checkpoint|model|pretrained|state)": "It happened while saving. Every rank must make that call, and "
    "nodes that share no disk need `save_on_each_node` or `use_node_local_storage`.",
    r"swap_tensor/|/nvme/": "It happened in NVMe offload. Check `nvme_path` and the buffer sizes, or try offload to "
    "the CPU.",
    r"runtime/pipe/": "It happened in the pipeline engine. It needs ZeRO stage 0 or 1, and layers that pass only "
    "tensors or tuples of them.",
    r"deepspeed/moe/": "It happened in a mixture-of-experts layer. Check `ep_size` against the number of ranks, and "
    "the experts' parameter groups.",
    r"module_inject/|deepspeed/inference/|hybrid_engine": "It happened in DeepSpeed's inference code, which follows "
    "few versions of transformers. Try without `replace_with_kernel_inject` or the hybrid engine.",
    r"zero/(?:stage3|partition|parameter_offload|linear)": "It happened in ZeRO 3. Try stage 2, and check that all "
    "parameters have one dtype and are used in the same order on every rank.",
    r"zero/stage_1_and_2|bf16_optimizer|runtime/fp16/": "It happened in DeepSpeed's optimizer. Check that every "
    "parameter group has trainable parameters that get gradients, and try without offload or `overlap_comm`.",
    r"runtime/(?:config|lr_schedules)": "It happened while DeepSpeed read its config. Check it with `opbake verify "
    "IMAGE "
    '--config FILE`, and look for an "auto" that nothing filled in.',
    r"launcher/|commands/launch": "It happened in the launcher. Check its options and the hostfile.",
    r"bitsandbytes/|quantizers?/": "It happened in quantized layers. Upgrade bitsandbytes, or try without "
    "quantization.",
    r"habana": "It happened in Gaudi's software. Use the optimum-habana and DeepSpeed of the image's release, and try "
    "the other PT_HPU_LAZY_MODE.",
    r"_dynamo/|_inductor/": "It happened under torch.compile. Run once with `TORCH_COMPILE_DISABLE=1`.",
    r"utils/checkpoint\.py|activation_checkpointing": "It happened under gradient checkpointing. Try the other value "
    "of `use_reentrant`, and set `use_cache=False`.",
    r"generation/utils": "It happened during generation. Under ZeRO 3, every rank must generate, with "
    "`synced_gpus=True`.",
    r"utils/data/|datasets/|data_collator": "It happened while data was being loaded. Run with `num_workers=0`, and "
    "check the sample and the data set's cache.",
}


def step_for(frames: tuple[Frame, ...]) -> str:
    """For the innermost frame that is known. It claims no cause."""
    places = (frame.path + frame.source.partition("\n")[0] for frame in reversed(frames) if frame.package)
    return next((step for place in places for pattern, step in _STEPS.items() if re.search(pattern, place)), "")
