"""Shared libraries that Python packages expect the system to have."""

import re

# What the container runtime mounts with the card. No image has them.
DRIVER_LIBRARY = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix|cudadebugger)\.so[.\d]*")

# The start of each library's name, with its package for apt and for dnf.
_PACKAGES = {
    "libxcb.so": ("libxcb1", "libxcb"),
    "libGL.so": ("libgl1", "mesa-libGL"),
    "libEGL.so": ("libegl1", "mesa-libEGL"),
    "libglib-2.0.so": ("libglib2.0-0", "glib2"),
    "libgthread-2.0.so": ("libglib2.0-0", "glib2"),
    "libSM.so": ("libsm6", "libSM"),
    "libICE.so": ("libice6", "libICE"),
    "libX11.so": ("libx11-6", "libX11"),
    "libXext.so": ("libxext6", "libXext"),
    "libXrender.so": ("libxrender1", "libXrender"),
    "libmpi.so": ("openmpi-bin", "openmpi"),
    "libsndfile.so": ("libsndfile1", "libsndfile"),
    "libav": ("ffmpeg", "ffmpeg-free"),
    "libsox.so": ("libsox-dev", "sox"),
    "libgomp.so": ("libgomp1", "libgomp"),
    "libnuma.so": ("libnuma1", "numactl-libs"),
    "libaio.so": ("libaio-dev", "libaio"),
    "libibverbs.so": ("libibverbs1", "libibverbs"),
    "librdmacm.so": ("librdmacm1", "librdmacm"),
    "libpq.so": ("libpq5", "libpq"),
    "libmagic.so": ("libmagic1", "file-libs"),
    "libexpat.so": ("libexpat1", "expat"),
    "libopenblas.so": ("libopenblas0", "openblas"),
    "libgfortran.so": ("libgfortran5", "libgfortran"),
    "libtbb.so": ("libtbb12", "tbb"),
    "libatomic.so": ("libatomic1", "libatomic"),
}


def packages_with(library: str) -> tuple[str, str] | None:
    return next((names for start, names in _PACKAGES.items() if library.startswith(start)), None)
