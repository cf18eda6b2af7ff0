# DeepSpeed's launcher reaches the other nodes with pdsh over ssh, and NCCL uses InfiniBand or RoCE through
# the RDMA libraries. Give sshd its host keys and authorized_keys when the container starts.
version: 1

targets:
  cuda-multi-node:
    accelerator: cuda
    base: docker.io/library/debian:bookworm-slim
    python: "3.11"
    torch: "2.14.1"
    cuda: "13.0"
    deepspeed: "0.20.3"
    archs: ["8.0", "9.0+PTX"]
    ops: [fused_adam, cpu_adam]
    system: [openssh-client, openssh-server, pdsh, libibverbs1, ibverbs-providers, ibverbs-utils, librdmacm1]
    env:
      PDSH_RCMD_TYPE: ssh
