"""Make a finding's advice more exact, from the clues elsewhere in the log."""

from collections.abc import Mapping
from dataclasses import replace

from opbake.explain.hints import hint_for
from opbake.explain.scanner import Occurrence
from opbake.explain.signature import Kind, Signature, Where
from opbake.explain.signatures import compilers, missing_tools
from opbake.explain.signatures.tracebacks import FINAL_EXCEPTION
from opbake.explain.signatures.training_setup import TRAINER_ON_CPU
from opbake.model.errors import InvalidValue
from opbake.model.ops import Op, find_op

# What can stop the build of an op at run time.
_JIT_FAILURES = {
    *(
        signature.id
        for signature in (*missing_tools.SIGNATURES, *compilers.SIGNATURES)
        if signature.where is Where.IMAGE
    ),
    *("hipcc-missing", "missing-rocm-header", "compile-error", "link-error", "build-failed", "jit-library-missing"),
    *("stale-jit-lock", "op-incompatible", "optimizer-half-built"),
} - {"wrong-accelerator", "x86-only-source"}
# What goes wrong when packages from two environments meet.
_IMPORT_FAILURES = (
    "version-skew", "requirement-unmet", "torch-abi-mismatch", "torch-api-mismatch", "numpy-abi-mismatch",
    "numpy-1-module", "cuda-library-mismatch", "undefined-symbol", "missing-shared-library", "glibc-too-old",
)  # fmt: skip
_HOME_LAUNCHER = (
    "The launcher is from `~/.local/bin`, and starts the ranks with its own Python. If the job is meant for a "
    "virtualenv or a container, put that first on PATH, or launch with `python -m torch.distributed.run`."
)
_HOME_PACKAGES = (
    "The log mixes packages from `~/.local` with the environment's. Try `PYTHONNOUSERSITE=1` first, or keep your home "
    "out of the container (`--no-home`, `--no-container-mount-home`)."
)
# Facts about a run. Each keeps what its last match captured.
_CLUE_MESSAGES = {
    "opbake-image": ("/opt/opbake/venv/",),
    "trainer": ("transformers/{:trainer|integrations/deepspeed|modeling_utils}.py",),
    "cpu-accelerator": ("Setting ds_accelerator to cpu", "Setting accelerator to CPU", "[Gloo] Rank "),
    "home-launcher": ("/.local/bin/{:torchrun|deepspeed|accelerate}",),
    "home-packages": ("/.local/lib/python3",),
    "own-packages": (r"/lib/python3{:(?<!\.local/lib/python3)[.\d]*/(?:site|dist)}-packages/",),
    "sockets-between-nodes": ("via NET/Socket", r"Using network Socket{:[\s\S]{0,3000}?} nNodes {:(?!1\b)}"),
    "jit-by-deepspeed": (", in jit_load",),
    "jit-failed": (
        "Error building extension '{op}'",
        "requires the {op} op, which failed to build",
        "Unable to JIT load the {op} op",
        r"torch_extensions/{:[\w./-]{0,100}/}{op:\w+}.so: cannot open",
        r'deepspeed/ops/{:adam|adagrad|lamb|lion}/{op:\w+}.py", line',
        r" {op:[A-Z]\w{1,40}}Builder().load(",
    ),
    "jit-started": (r"Building extension module {op:\w+}", r"torch_extensions/{:[\w./-]{0,100}/}{op:\w+}/build.ninja"),
    "jit-finished": ("Time to load {op} op",),
}

CLUES = tuple(Signature(name, messages, "", "", Kind.CLUE) for name, messages in _CLUE_MESSAGES.items())


def refined(finding: Occurrence, clues: Mapping[str, Occurrence], *, is_alone: bool) -> Occurrence:
    signature = finding.signature
    hint = hint_for(finding.evidence)
    if signature.id == "python-exception" and is_alone:
        signature = FINAL_EXCEPTION
    elif signature.id == "batch-size-mismatch" and "trainer" in clues and "cpu-accelerator" in clues:
        signature = TRAINER_ON_CPU
    elif signature.id == "module-missing" and "home-launcher" in clues:
        hint = f"{_HOME_LAUNCHER} {hint}".rstrip()
    elif signature.id in _IMPORT_FAILURES and "home-packages" in clues and "own-packages" in clues:
        hint = f"{_HOME_PACKAGES} {hint}".rstrip()
    elif signature.id in _JIT_FAILURES:
        signature = _with_precompiling(signature, clues)
    return replace(finding, signature=replace(signature, fix=f"{hint} {signature.fix}".lstrip()))


def _with_precompiling(signature: Signature, clues: Mapping[str, Occurrence]) -> Signature:
    ops = {name: clue.captured.get("op", "") for name, clue in clues.items()}
    named = ops.get("jit-failed", "")
    if not named and ops.get("jit-started") != ops.get("jit-finished"):
        named = ops.get("jit-started", "")
    op = _op_called(named)
    is_deepspeeds = op or (not named and "jit-by-deepspeed" in clues)
    if not is_deepspeeds:
        return signature
    subject = f"`{op.name}`" if op else "the op (`opbake ops CONFIG` names it)"
    if "opbake-image" in clues:
        cause = f"This opbake image was built without {subject}, so DeepSpeed tried to compile it at run time."
        fix = f"Add {subject} under `ops:` in the matrix, or your config under `configs:`, and build the image again."
        return replace(signature, cause=cause, fix=fix, where=Where.IMAGE)
    wheel = f"opbake wheel --python PATH --op {op.name if op else 'NAME'} --install"
    precompile = f"To compile nothing at run time, put {subject} under `ops:` in an opbake matrix, or run `{wheel}`."
    return replace(signature, fix=f"{signature.fix} {precompile}", where=Where.IMAGE)


def _op_called(name: str) -> Op | None:
    try:
        return find_op(name)
    except InvalidValue:
        return None
