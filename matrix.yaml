# One image for each target. `opbake list` shows them; `opbake build --accel NAME` builds them.
version: 1

defaults:
  deepspeed: "0.20.3"
  python: "3.11"
  ops: [fused_adam, cpu_adam]
  cpu_baseline: [x86-64-v3, armv8-a] # the oldest CPU that the image must run on

targets:
  cuda:
    accelerator: cuda
    platform: [linux/amd64, linux/arm64] # the second image is cuda-arm64, for GH200 and GB200
    base: docker.io/library/debian:bookworm-slim
    torch: "2.14.1"
    cuda: "13.0"
    archs: ["8.0", "9.0+PTX"] # A100 and H100; newer cards compile the PTX on first use

  rocm:
    accelerator: rocm
    base: docker.io/library/ubuntu:24.04 # torch's wheel brings ROCm's libraries
    build_base: docker.io/rocm/dev-ubuntu-24.04:7.2.3-complete
    python: "3.12"
    torch: "2.14.0"
    rocm: "7.2"
    archs: [gfx90a, gfx942] # MI200 and MI300

  gaudi:
    accelerator: gaudi
    base: vault.habana.ai/gaudi-docker/1.24.1/ubuntu22.04/habanalabs/pytorch-installer-2.11.0:latest
    python: "3.10"
    torch: "2.11.0" # the base's own, left untouched
    gaudi: "1.24.1"

  cpu:
    accelerator: cpu
    base: docker.io/library/debian:bookworm-slim
    torch: "2.13.0"
