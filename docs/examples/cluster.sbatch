#!/bin/bash
#SBATCH --job-name=rdmabench
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=60
#
# sbatch -N 64 cluster.sbatch write-bw -d mlx5_0,mlx5_1 --min-gbits 350

# The other ranks must outlive one that dies, and each needs the cores near all its adapters.
srun --kill-on-bad-exit=0 --wait=0 --cpu-bind=none rdmabench cluster --json "cluster-$SLURM_JOB_ID.json" "$@"
verdict=$?
rdmabench report "cluster-$SLURM_JOB_ID.json" -o "cluster-$SLURM_JOB_ID.html"
exit $verdict
