# CUDA on Red Hat's UBI 9. The toolkit comes from NVIDIA's wheels, and packages through dnf or microdnf.
version: 1

targets:
  cuda-ubi9:
    accelerator: cuda
    base: registry.access.redhat.com/ubi9/ubi-minimal:latest
    python: "3.11"
    torch: "2.14.1"
    cuda: "13.0"
    deepspeed: "0.20.3"
    archs: ["8.0", "9.0+PTX"]
    ops: [fused_adam, cpu_adam]
