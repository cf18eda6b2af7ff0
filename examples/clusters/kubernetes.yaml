# Trains examples/finetune on two nodes of eight cards. Set the image, then: kubectl apply --filename kubernetes.yaml
# The Service gives each pod a name, such as finetune-0.finetune, by which the others find it.
apiVersion: v1
kind: Service
metadata:
  name: finetune
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: finetune
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0 # one pod cannot join again by itself
  template:
    spec:
      subdomain: finetune
      restartPolicy: Never
      securityContext:
        fsGroup: 10001
      containers:
        - name: finetune
          image: ghcr.io/acme/finetune:finetune-cuda
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node=auto
            - --master-addr=$(FIRST_NODE)
            - --master-port=29500
            - --module
            - finetune
            - --output=/output/model
          env:
            - name: FIRST_NODE
              value: finetune-0.finetune
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            limits:
              nvidia.com/gpu: 8
              # Use the name that your RDMA device plugin gives the adapters. RDMA locks memory, so the
              # nodes' container runtime must also have no memlock limit.
              rdma/rdma_shared_device_a: 1
          volumeMounts:
            - {name: shm, mountPath: /dev/shm} # the default 64 MiB is too small for NCCL and for data loaders
            - {name: output, mountPath: /output}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
        - name: output
          emptyDir: {} # use a persistentVolumeClaim to keep the model
