# Habana's fork of DeepSpeed, at the commit of its branch 1.21.0.
version: 1

targets:
  gaudi-fork:
    accelerator: gaudi
    base: vault.habana.ai/gaudi-docker/1.21.0/ubuntu22.04/habanalabs/pytorch-installer-2.6.0:latest
    python: "3.10"
    torch: "2.6.0"
    gaudi: "1.21.0"
    deepspeed:
      git: https://github.com/HabanaAI/DeepSpeed
      ref: ad4a2d0f7fed5effbda333b3ac0f9dc237e75eba
    ops: [fused_adam, cpu_adam]
