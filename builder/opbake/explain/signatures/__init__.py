"""The known failures, one module for each family. Order matters only to a `catch_all`, which yields to those above."""

from opbake.explain.signatures import building, cuda, distributed, gaudi, loading, processes, rocm, toolchain

SIGNATURES = (
    *toolchain.SIGNATURES,
    *rocm.SIGNATURES,
    *gaudi.SIGNATURES,
    *cuda.SIGNATURES,
    *building.SIGNATURES,
    *loading.SIGNATURES,
    *distributed.SIGNATURES,
    *processes.SIGNATURES,
)
