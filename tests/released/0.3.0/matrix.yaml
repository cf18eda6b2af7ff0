version: 1
name: pinned

defaults:
  deepspeed: "0.20.3"
  python: "3.11"
  base: docker.io/library/debian:bookworm-slim

targets:
  cuda:
    torch: "2.14.1"
    archs: ["8.0", "9.0+PTX"]
    compiler: false
    rdma: false
    extensions:
      - {requirement: causal-conv1d==1.7.0, imports: [causal_conv1d_cuda], env: {A: "1"}, device_code: true}

  rocm:
    base: docker.io/library/ubuntu:24.04
    build_base: docker.io/rocm/dev-ubuntu-24.04:7.2.3-complete
    python: "3.12"
    torch: "2.14.0"
    rocm: "7.2"
    archs: [gfx90a, gfx942]
    ops: all

  cpu:
    torch: "2.13.0"

  team:
    accelerator: cpu
    base: localhost/opbake-base:12
    torch: "2.13.0"
    configs: [zero2.json]
    pip: [-r requirements.txt, "./project[tables]"]
    build_system: [libffi-dev]
    system: [less]
    env: {GREETING: "$HOME stays text"}
    labels: {com.example.team: café}
    containerfile: project/Containerfile
    checks:
      - {name: it imports, run: python3 -c "import trainer"}
      - {name: one step, run: [python3, -m, trainer], device: true, timeout: 10m}
