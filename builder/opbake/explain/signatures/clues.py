"""Facts about a run that `opbake.explain.advice` uses. Each keeps what its last match captured."""

from opbake.explain.signature import Kind, Signature

_MESSAGES = {
    "opbake-image": ("/opt/opbake/venv/",),
    "trainer": ("transformers/{:trainer|integrations/deepspeed|modeling_utils}.py",),
    "cpu-accelerator": ("Setting ds_accelerator to cpu", "Setting accelerator to CPU", "[Gloo] Rank "),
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

SIGNATURES = tuple(Signature(name, messages, "", "", Kind.CLUE) for name, messages in _MESSAGES.items())
