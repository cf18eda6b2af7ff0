"""Names that a package has moved or removed, and attributes that DeepSpeed's wrappers lack."""

_ARGUMENT = "unexpected keyword argument '(?:{})'".format
_ATTRIBUTE = "'(?:{})' object has no attribute '(?:{})".format

HINTS = {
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
}
