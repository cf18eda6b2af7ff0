# DeepSpeed's launcher reaches the other nodes with pdsh over SSH, and stops their ranks with procps' pkill.
# multi-node/ holds the entrypoint that starts sshd, and docs/clusters.md says how to run it.
version: 1

defaults:
  base: docker.io/library/debian:bookworm-slim
  python: "3.11"
  deepspeed: "0.20.3"
  containerfile: multi-node/Containerfile
  env: {PDSH_RCMD_TYPE: ssh}

targets:
  cuda-multi-node:
    accelerator: cuda
    torch: "2.14.1"
    system: [openssh-client, openssh-server, pdsh, procps]

  cpu-multi-node:
    accelerator: cpu
    torch: "2.13.0"
    system: [openssh-client, openssh-server, pdsh, procps]
