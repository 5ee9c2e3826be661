#!/bin/sh
# One job on one node, with msvd on PATH:  sbatch deploy/slurm/msvd.sbatch job.toml [FLAGS]
# Options before the script's name override these, as in `sbatch -c 32 --mem 64G ...`.
#SBATCH --job-name=msvd
#SBATCH --output=msvd-%j.log
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# A pre-empted job is queued again, and resumes.
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

cores=${SLURM_CPUS_PER_TASK:-1}
# --mem-per-cpu on the command line overrides --mem above. With --mem=0 the job has the whole node.
mebibytes=$((${SLURM_MEM_PER_CPU:-0} * cores))
[ "$mebibytes" -gt 0 ] || mebibytes=${SLURM_MEM_PER_NODE:-0}
# A tenth of the memory is left for file buffers.
[ "$mebibytes" -eq 0 ] || set -- --memory "$((mebibytes * 9 / 10))MiB" "$@"

# With exec, Slurm's SIGTERM reaches msvd itself.
exec msvd run --workers "$cores" "$@"
