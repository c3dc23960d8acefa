#!/usr/bin/env bash
# Trains and tests on every GPU of the job. From the checkout, with wsod's environment active:
#   sbatch scripts/slurm.sbatch voc07/slv_vgg16 runs/slv data.root=/datasets/VOCdevkit
# After pre-emption it carries on by itself. Near its time limit it saves and ends: submit it again.
# There can be as many GPUs as train.images_per_update. All nodes must see the run's folder.
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=48G
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
config=$1 run=$2
shift 2

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
launch() {
    srun torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
        --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
        --rdzv-endpoint "${nodes%%$'\n'*}:$((20000 + SLURM_JOB_ID % 10000))" "$@"
}
launch tools/train.py "$config" output_dir="$run" "$@"
launch tools/test.py "$run"
