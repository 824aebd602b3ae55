#!/usr/bin/env bash
#SBATCH --job-name=lexwalk
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
#SBATCH --output=lexwalk-%j.log

# Runs a Lexwalk command inside an allocation, and requeues it at the wall time or on preemption:
#
#   sbatch cluster/slurm-job.sh train corpus/ -o run --cluster cluster/slurm-allocation.yaml
#
# Options before the script's name override those above. The job takes `lexwalk` from your PATH.

set -u
signal=""
driver=""

stop_driver() {
    signal=$1
    if [[ -n $driver ]]; then kill -TERM "$driver" 2>/dev/null; fi
}
trap 'stop_driver USR1' USR1  # the wall time is near
trap 'stop_driver TERM' TERM  # scancel, or preemption

is_preempted() {
    scontrol show job "$SLURM_JOB_ID" | grep -q 'PreemptTime=[0-9]'
}

# Bash runs traps only while it waits for a background command, in which it would ignore SIGINT.
(trap - INT; exec lexwalk "$@") &
driver=$!
if [[ -n $signal ]]; then stop_driver "$signal"; fi

# A trap interrupts `wait`, so only the last call returns the driver's status.
while kill -0 "$driver" 2>/dev/null; do wait "$driver"; done
wait "$driver"
status=$?

# `lexwalk stop` also exits with status 130, but sends this script no signal.
if [[ $status != 0 && $status != 2 ]]; then
    if [[ $signal == USR1 ]] || { [[ $signal == TERM ]] && is_preempted; }; then
        echo "Requeueing job $SLURM_JOB_ID, which will resume the run." >&2
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit "$status"
