# CUDA 12 has no nvcc wheel, so the ops compile in NVIDIA's development image. The final image leaves it out.
version: 1

targets:
  cuda12:
    accelerator: cuda
    base: docker.io/library/ubuntu:24.04
    build_base: docker.io/nvidia/cuda:12.9.1-devel-ubuntu24.04
    python: "3.12"
    torch: "2.8.0"
    cuda: "12.9"
    deepspeed: "0.20.3"
    archs: ["8.0", "9.0+PTX"]
    ops: [fused_adam, cpu_adam]
