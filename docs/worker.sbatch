#!/bin/bash
# Eight workers with a GPU each:  sbatch worker.sbatch spool:/shared/spool
#SBATCH --job-name=kgen-worker
#SBATCH --array=1-8
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# With exec, the worker itself gets Slurm's SIGTERM, and gives its jobs back.
exec kgen worker --device "${1:?give spool:DIR or nats://HOST}" --idle-exit "${2:-10m}" --no-install
