"""Packages that are often installed beside DeepSpeed, and their own error messages."""

from opbake.explain.signature import Kind, at_launch, in_config, in_image
from opbake.explain.signatures.phrases import IN_A_WARNING

SIGNATURES = (
    in_image(
        "bitsandbytes-no-cuda",
        (
            "CUDA Setup failed despite {:GPU|CUDA} being available",
            "Configured {:CUDA|ROCm} binary not found at",
            "libbitsandbytes_cpu.so: undefined symbol",
            "CUDA SETUP: {:Setup Failed|CUDA detection failed}",
        ),
        "bitsandbytes has no binary for this CUDA or ROCm version, or cannot find the runtime library (`libcudart`).",
        "Upgrade bitsandbytes, and run `python -m bitsandbytes` to see which library it looks for.",
        kind=Kind.CATCHABLE,
        explains=("undefined-symbol", "missing-shared-library"),
    ),
    in_config(
        "flash-attention-unsupported",
        ("FlashAttention only supports Ampere GPUs or newer", "FlashAttention only support fp16 and bf16"),
        "FlashAttention needs fp16 or bf16 tensors, and an Ampere or newer GPU.",
        'Load the model in bf16 or fp16. On an older GPU, use `attn_implementation="sdpa"` instead of flash-attn.',
    ),
    in_image(
        "extension-not-built",
        (
            r"No module named '{module:amp_C|apex_C|fused_\w+_cuda|scaled_\w+_cuda|\w+_cuda|\w+[.]_C}'",
            "No module named '{module:dropout_layer_norm|fused_dense_lib|rotary_emb}'",
        ),
        "`{module}` is a compiled extension, and its package was installed without it or for another Python.",
        "Reinstall the package from source with `--no-build-isolation` and its CUDA extensions switched on (apex: "
        "`--cpp_ext --cuda_ext`). In an opbake matrix, put it under `extensions:` with `imports: [{module}]`.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "xformers-mismatch",
        ("xFormers can't load C++/CUDA extensions",),
        "xFormers was built for a different torch, CUDA or Python than the one that is installed.",
        "Reinstall xformers in the release that matches this torch. The `packages` check catches a mismatch.",
        kind=Kind.WARNING,
        explains=("xformers-no-kernel",),
    ),
    in_image(
        "xformers-no-kernel",
        ("No operator found for `memory_efficient_attention",),
        "xFormers has no attention kernel for these inputs on this GPU. The lines below give its reasons.",
        "If it was not built with CUDA support, reinstall xformers for this torch. Otherwise see those reasons.",
        kind=Kind.SYMPTOM,
    ),
    in_image(
        "pydantic-mismatch",
        (
            "'FieldInfo' object has no attribute",
            "cannot import name '{:field_validator|model_validator|ConfigDict|field_serializer}' from 'pydantic'",
            "pydantic.errors.Pydantic{:Import|User}Error",
        ),
        "This is version skew: {package} was written for another major version of pydantic.",
        "Upgrade {package}, or install the pydantic that it needs. DeepSpeed needs pydantic 2 from 0.15 on.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "protobuf-mismatch",
        (
            "Descriptors cannot {:(?:not )?}be created directly",
            "Detected {:incompatible|mismatched} Protobuf Gencode/Runtime",
        ),
        "This is version skew: {package} has code that was generated for another protobuf.",
        "Upgrade {package}, or pin protobuf to the version that the message names.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "transformers-module-moved",
        ("No module named 'transformers.deepspeed'",),
        "This is version skew: transformers has removed `transformers.deepspeed`, and the code still imports it.",
        "Import from `transformers.integrations.deepspeed`, upgrade the package that has the import, or pin "
        "`transformers<4.46`.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "model-too-new",
        (
            "but Transformers does not recognize this architecture",
            "`rope_scaling` must be a dictionary with",
            "did not match any variant of untagged enum",
            "Tokenizer class {...} does not exist or is not currently imported",
        ),
        "The model's files are in a format that the installed transformers or tokenizers does not know.",
        "Upgrade transformers and tokenizers to the versions on the model's card.",
    ),
    at_launch(
        "model-unavailable",
        (
            "We couldn't connect to '",
            "You are trying to access a gated repo",
            "Cannot access gated repo",
            "is not a local folder and is not a valid model identifier",
            "Repo id must be in the form",
            "Incorrect path_or_model_id",
        ),
        "The model is neither at that path nor in the cache, and it could not be downloaded.",
        "For a local model, check that the path is mounted on every node. Otherwise set HF_TOKEN and the proxy "
        "variables, or download it first and set HF_HOME.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "mpi-library-missing",
        ("cannot load MPI library", r"Error: libmpi{:[\w.]*}: cannot open shared object"),
        "mpi4py is installed, and no MPI library is.",
        "Install `libopenmpi3` and `openmpi-bin`, or do without MPI: launch with `deepspeed` or `torchrun`.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
)
