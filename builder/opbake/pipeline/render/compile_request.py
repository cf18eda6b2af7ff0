"""What the compile step is asked to do."""

from opbake.guest.protocol import CompiledOp, CompileRequest
from opbake.model.target import Target
from opbake.model.versions import major_minor


def compile_request(target: Target) -> CompileRequest:
    toolkit = target.accelerator.torch_toolkit
    ops = tuple(
        CompiledOp(
            name=op.name,
            variable=op.variable,
            libraries=op.libraries,
            unity=op.unity,
            rocm_headers=op.rocm_headers,
            host_flags=op.rocm_host_flags if toolkit == "hip" else (),
        )
        for op in target.compiled_ops
    )
    return CompileRequest(
        accelerator=target.accelerator.deepspeed_name,
        ops=ops,
        toolkit=toolkit,
        toolkit_version=major_minor(target.toolkit),
        archs=target.archs,
        march=f"-march={target.cpu_baseline.march}",
        simd=f"-D{target.cpu_baseline.simd_macro}",
    )
