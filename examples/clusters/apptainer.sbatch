#!/bin/bash
# Trains examples/finetune on Slurm, from the SIF that `opbake build --sif` wrote. Submit it from a shared folder:
#
#   sbatch --gpus-per-node=8 apptainer.sbatch finetune-cuda.sif --steps 1000
#
#SBATCH --job-name=finetune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail
image=$1
shift

# Your own Python settings must not reach the image's Python. Slurm's and NCCL's variables still do.
unset PYTHONPATH PYTHONHOME
# torchrun starts one rank for each card. For AMD's and Gaudi cards, leave out --nv.
ranks=${SLURM_GPUS_ON_NODE:-1}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 10000))

# The single quotes leave SLURM_NODEID to each node.
# shellcheck disable=SC2016
srun --kill-on-bad-exit apptainer exec ${SLURM_GPUS_ON_NODE:+--nv} --bind "$PWD" --pwd "$PWD" "$image" \
    sh -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_NNODES" --nproc-per-node "$ranks" --master-addr "$first_node" --master-port "$port" \
    --module finetune "$@"
