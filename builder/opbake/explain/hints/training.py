"""What torch and the training libraries say about a model or its data, often in a way that hides the cure."""

HINTS = {
    "Expected to have finished reduction": "Some parameters get no gradient. Freeze them, or set "
    "`find_unused_parameters` (`ddp_find_unused_parameters` in Trainer).",
    "modified by an inplace operation|a view of a leaf Variable": "Find the in-place operation with "
    "`torch.autograd.set_detect_anomaly(True)`, and `clone()` its input.",
    "backward through the graph a second time": "Call `backward` once for each forward pass, and `detach()` what you "
    "keep between steps.",
    "output tensor must have the same type as input|uniform dtype|only one unique element in": "ZeRO 3 gathers "
    "parameters of one dtype. Cast the adapters to the model's, and for 4-bit weights set `bnb_4bit_quant_storage` to "
    "it.",
    r"size of tensor [ab] \(0\)|invalid for input of size 0|dimension 0 with size 0|vec \(0\)": "Under ZeRO 3, a "
    "parameter is empty until it is gathered. Use it under `deepspeed.zero.GatheredParameters`, or use stage 2.",
    "zero stage . requires an optimizer": "Add an `optimizer` section to the config. For a model that is not trained, "
    "use stage 0 or 3.",
    "Tensors must be contiguous": "Call `.contiguous()` on each parameter's data before you initialize the engine.",
    "No backend type associated with device type cpu|Tensors must be CUDA and dense": "NCCL takes only GPU tensors. "
    "Move the tensor to the GPU, or start the process group with `cpu:gloo,cuda:nccl`.",
    "not implemented for '(?:Half|BFloat16)'": "This torch lacks that operator in half precision on this device. Check "
    "that the model is on the GPU, use fp32 there, or upgrade torch.",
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
    "(?:[Cc]an't|cannot) pickle": "Keep that object out of what is saved or sent to workers, or set `num_workers=0`.",
    "DataLoader worker .*(?:exited unexpectedly|is killed)": "Run with `num_workers=0` to see the worker's error. If "
    "there is none, check the host's memory and `--shm-size`.",
    "Only Tensors of floating point|purely quantized models": "Quantized weights cannot be trained. Freeze them, and "
    "train LoRA adapters.",
    "Target modules? .*not (?:found|supported)": "Set `target_modules` to names of this model's linear layers.",
    "does not have a padding token|no padding token is defined": "Set the tokenizer's `pad_token`, and the model's "
    "`pad_token_id`.",
    "Unable to create tensor|expected sequence of length|stack expects each tensor to be equal": "The samples differ "
    "in length. Use a collator that pads them, and remove the text columns.",
    "model did not return a loss": "Give each batch `labels`, and check `remove_unused_columns`.",
    "mat1 and mat2 shapes cannot be multiplied": "With ZeRO 3 or 4-bit weights, the weight may still be flat. Try ZeRO "
    "stage 2, or set `bnb_4bit_quant_storage`.",
}
