# A whole training image: this uv project, its own last steps and its own checks.
version: 1
name: finetune

defaults:
  base: docker.io/library/debian:bookworm-slim
  python: "3.11"
  deepspeed: "0.20.3"
  configs: [configs/zero2.json]
  pip: [./]  # After `uv lock`, its uv.lock gives the versions.
  containerfile: Containerfile

targets:
  finetune-cpu:
    accelerator: cpu
    torch: "2.13.0"
    checks:
      - {name: the command starts, run: finetune --help}
      - name: two ranks train
        run: deepspeed --num_accelerators 2 --master_addr 127.0.0.1 --module finetune --steps 20 --output /tmp/model
        timeout: 5m

  finetune-cuda:
    accelerator: cuda
    torch: "2.14.1"
    checks:
      - {name: the command starts, run: finetune --help}
      - name: every card trains
        run: deepspeed --master_addr 127.0.0.1 --module finetune --steps 20 --output /tmp/model
        device: true
        timeout: 5m
