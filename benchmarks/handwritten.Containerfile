# The CUDA image as a careful engineer would write it by hand: uv, ninja, and one torch layer for both stages.
ARG BASE
FROM ${BASE} AS torch
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates python3-venv libgomp1 gcc libc6-dev libpython3.11-dev && rm -rf /var/lib/apt/lists/*
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
COPY step.sh /opt/
@ONLINE@ python3 -m venv /opt/venv && pip install --no-cache-dir uv && uv pip install torch==2.14.1 \
    einops hjson msgpack ninja numpy nvidia-ml-py packaging psutil py-cpuinfo pydantic setuptools tqdm

FROM torch AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++
@ONLINE@ uv pip install wheel "cuda-toolkit[nvcc,cccl,crt,nvvm]==13.0.*"
ENV CUDA_HOME=/opt/venv/lib/python3.11/site-packages/nvidia/cu13 DS_ACCELERATOR=cuda TORCH_CUDA_ARCH_LIST="8.0;9.0" \
    DS_BUILD_FUSED_ADAM=1 DS_BUILD_CPU_ADAM=1 DS_ENABLE_NINJA=1
@ONLINE@ ln -s lib $CUDA_HOME/lib64 && for each in $CUDA_HOME/lib/*.so.*; do ln -sf $each ${each%.so.*}.so; done && \
    pip wheel --no-build-isolation --no-deps --no-binary deepspeed --wheel-dir /wheel deepspeed==0.20.3

FROM torch
COPY --from=build /wheel /wheel
RUN uv pip install --no-deps /wheel/*.whl && \
    test $(ls /opt/venv/lib/python3.11/site-packages/deepspeed/ops/adam/*_op.*.so | wc -l) = 2
