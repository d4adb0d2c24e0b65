#!/usr/bin/env bash
#SBATCH --job-name=opchain
#SBATCH --ntasks-per-node=1
#
# Starts a worker on each node of a Slurm job, and runs a program that finds them through
# OPCHAIN_WORKERS and OPCHAIN_CREDENTIALS. The job's status is the program's.
#
# usage: sbatch --nodes N --cpus-per-task N --mem SIZE slurm.sh PROGRAM [ARGUMENT...]
#
# Submit it from a folder that every node can see.
set -euo pipefail
: "${1:?usage: sbatch [OPTION...] slurm.sh PROGRAM [ARGUMENT...]}"

# Jobs may share a node, and a worker takes the next port too. These are below the ephemeral range.
port=$((20000 + SLURM_JOB_ID % 5000 * 2))
# The job has an authority of its own, so other users of its nodes can't reach its workers.
secrets=$(mktemp -d "$PWD/.opchain-$SLURM_JOB_ID-XXXXXX")
step=
finish() {
  # Slurm would kill the workers without their shutdown_grace. It logs this as a cancellation.
  if [[ -n $step ]]; then
    scancel --quiet --signal=TERM "$SLURM_JOB_ID.0" || true
    wait "$step" || true
  fi
  rm -r "$secrets"
}
trap finish EXIT
opchainctl credentials create "$secrets/job" --node worker --admin owner >/dev/null

# Older versions of srun don't take --cpus-per-task from the job.
# shellcheck disable=SC2016 # Each node expands its own name.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --label \
  sh -c 'exec opchaind --name "$SLURMD_NODENAME" "$@"' - \
  --listen "0.0.0.0:$port" --credentials "$secrets/job/nodes/worker" --mutual-tls &
step=$!

OPCHAIN_WORKERS=$(scontrol show hostnames | sed "s/.*/worker@&:$port/" | paste -sd,)
export OPCHAIN_WORKERS OPCHAIN_CREDENTIALS=$secrets/job/users/owner
until report=$(opchainctl status --check 2>&1); do
  if ((SECONDS > 120)) || ! kill -0 "$step" 2>/dev/null; then
    printf 'The workers did not start:\n%s\n' "$report" >&2
    exit 1
  fi
  sleep 1
done

"$@"
