"""What is known about packages that compile against torch. Each entry follows the package's own setup.py."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ceiling:
    """From `release` on, a package needs a newer `library` than this toolkit has, and its metadata does not say so."""

    toolkit: str
    release: str
    library: str


@dataclass(frozen=True)
class UnreleasedFix:
    """No release up to `release` compiles for `accelerator`. The commit that `source` names does."""

    accelerator: str
    release: str
    source: str


@dataclass(frozen=True)
class KnownExtension:
    name: str
    imports: tuple[str, ...] = ()
    accelerators: tuple[str, ...] = ("cuda", "rocm")
    variables: Mapping[str, str] = field(default_factory=dict)
    """What it needs beyond FORCE_CUDA=1 and torch's list of archs, which every GPU build gets.

    Values may hold {accelerator}, {gpu} (1 or 0), {archs} (8.0;9.0+PTX) and {sm} (80;90).
    """
    hard_coded_archs: bool = False
    """It passes its own list to nvcc, which opbake replaces with the target's."""
    min_capability: int = 0
    gigabytes_per_job: int = 3
    device_code: bool = True
    """False if its kernels are in another package."""
    repository: str = ""
    """Set if the package of this name on PyPI is another project."""
    front_end: str = ""
    """The package that users import, which must have the same version."""
    core: str = ""
    """The package with its prebuilt kernels, less the CUDA major that ends its name."""
    ceiling: Ceiling | None = None
    unreleased_fix: UnreleasedFix | None = None


_TABLE = (
    KnownExtension(
        "flash-attn",
        ("flash_attn", "flash_attn_2_cuda"),
        variables={
            "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
            "BUILD_TARGET": "{accelerator}",
            "FLASH_ATTN_CUDA_ARCHS": "{sm}",
            "GPU_ARCHS": "{archs}",
            "NVCC_THREADS": "1",
        },
        hard_coded_archs=True,
        min_capability=8,
        # The backward kernels for heads of 256 values peak at 6.6 GiB.
        gigabytes_per_job=7,
    ),
    KnownExtension(
        "causal-conv1d",
        ("causal_conv1d", "causal_conv1d_cuda"),
        variables={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"},
        hard_coded_archs=True,
    ),
    KnownExtension(
        "mamba-ssm",
        ("mamba_ssm", "selective_scan_cuda"),
        variables={"MAMBA_FORCE_BUILD": "TRUE", "MAMBA_KEEP_CUDA_BUILD": "TRUE"},
        hard_coded_archs=True,
    ),
    KnownExtension(
        "apex",
        ("apex", "apex_C", "amp_C", "fused_layer_norm_cuda"),
        ("cuda",),
        # Its own build_extension only chooses a folder, so its libraries can be linked last.
        {"APEX_CPP_EXT": "1", "APEX_CUDA_EXT": "1", "OPBAKE_LINK_LAST": "1"},
        repository="https://github.com/NVIDIA/apex",
    ),
    KnownExtension("grouped-gemm", ("grouped_gemm", "grouped_gemm_backend"), ("cuda",), min_capability=8),
    KnownExtension(
        "transformer-engine-torch",
        ("transformer_engine.pytorch",),
        ("cuda",),
        {"NVTE_PYTORCH_FORCE_BUILD": "TRUE"},
        device_code=False,
        front_end="transformer-engine",
        core="transformer-engine-cu",
        # Its core calls cublasLtGroupedMatrixLayoutInit, which came with cuBLAS 13.2 in CUDA 13.1.
        ceiling=Ceiling("13.0", "2.13", "nvidia-cublas"),
    ),
    KnownExtension(
        "torch-scatter",
        ("torch_scatter",),
        ("cuda", "rocm", "cpu"),
        # It would compile everything a second time for the CPU alone, and never load those libraries.
        {"FORCE_ONLY_CUDA": "{gpu}"},
        # HIP finds its warp shuffles of at::Half ambiguous, and refuses their 32-bit masks.
        unreleased_fix=UnreleasedFix(
            "rocm", "2.1.2", "git+https://github.com/rusty1s/pytorch_scatter@648dda3cf964731ffb4de11eafc445a83133eda4"
        ),
    ),
)

KNOWN_EXTENSIONS = {extension.name: extension for extension in _TABLE}


def known_about(name: str) -> KnownExtension:
    return KNOWN_EXTENSIONS.get(name, KnownExtension(name))
