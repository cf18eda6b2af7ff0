version: 1
targets:
  cpu: {opz: [fused_adam]}
