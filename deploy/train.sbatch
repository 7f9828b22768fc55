#!/bin/bash
# Trains one job on all the nodes of an allocation. The arguments are those of gradmesh train:
#
#     sbatch --nodes=4 deploy/train.sbatch job.yaml --out /shared/model
#
# The first node leads and has the job's etcd. Every node is a worker and a server.
# All must see the command, the data and the checkpoints at the same paths.

#SBATCH --job-name=gradmesh
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

set -euo pipefail

host=${GRADMESH_HOST:-$(hostname)}
port=${GRADMESH_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# In the environment, where other users cannot read it.
GRADMESH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export GRADMESH_TOKEN

gradmesh train "$@" --resume --listen ":$port" --advertise "$host" &
train=$!

# Shortly before the time limit: write a checkpoint, and go on in the next allocation.
requeue=false
trap 'requeue=true; kill "$train"' USR1
# Slurm sends this one to train too, and a second would end it without a checkpoint.
trap : TERM

others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
	for role in pserver worker; do
		srun --job-name="$role" --relative=1 --nodes="$others" --ntasks="$others" --ntasks-per-node=1 --whole --overlap \
			--no-kill --kill-on-bad-exit=0 --wait=0 --export=ALL \
			gradmesh "$role" --cluster "etcd://$host:$port/@job" --listen :0 &
	done
fi

# A signal ends a wait early. Once the script ends, Slurm ends the steps that are left.
while kill -0 "$train" 2>/dev/null; do
	wait "$train" || true
done
status=0
wait "$train" || status=$?
if $requeue && ((status != 0)); then
	scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
