#!/bin/sh
# `perfgate doctor --probe` as Slurm's prolog and health check. In slurm.conf:
#
#   Prolog=/etc/slurm/slurm-probe.sh
#   PrologFlags=Alloc
#   SchedulerParameters=nohold_on_prolog_fail    # or the job is held, and not just requeued
#   BatchStartTimeout=120
#   HealthCheckProgram=/etc/slurm/slurm-probe.sh
#   HealthCheckInterval=300
#   HealthCheckNodeState=IDLE
#
# The prolog probes the job's cards, and the health check all of them. A node that fails is drained
# with the probe's line as its reason, and stays so until someone resumes it. So is one on which
# the probe cannot run: try this script by hand first. slurmd also runs the health check when it
# starts, so start it after nvidia-fabricmanager.
#
# Each node may set these in /etc/default/perfgate-probe, which only root should be able to write:
#
#   PROBE_FLAGS="--cards 8"
#   PATH=/opt/perfgate/bin:$PATH
set -u
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin   # Slurm gives it none.
settings=${PERFGATE_PROBE_SETTINGS:-/etc/default/perfgate-probe} PROBE_FLAGS='' LOCK=/run/perfgate-probe.lock
# shellcheck disable=SC1090
[ ! -e "$settings" ] || . "$settings"
node=${SLURMD_NODENAME:-$(hostname -s)}
cd / || exit   # A matrix counts only if PROBE_FLAGS names it.

is_in_state() {
    timeout 3 scontrol --oneliner show node "$node" | grep -Eq " State=[^ ]*($1)"
}

# A card in exclusive mode refuses a job while the health check is on it, so the prolog waits.
(umask 077 && : >>"$LOCK")
exec 9<"$LOCK"
if [ -n "${SLURM_JOB_ID:-}" ]; then
    [ -n "${SLURM_JOB_GPUS:-}" ] || exit 0
    flock --shared --wait 60 9
    # Slurm numbers the cards as the bus does. ROCm would apply its second mask to the first.
    export CUDA_DEVICE_ORDER=PCI_BUS_ID
    [ -z "${ROCR_VISIBLE_DEVICES:-}" ] || unset GPU_DEVICE_ORDINAL
else
    # A reserved node may be in the middle of an upgrade.
    ! is_in_state 'DRAIN|RESERVED|MAINT' || exit 0
    flock --nonblock 9 || exit 0
fi

# Slurm kills a health check after 60 s, and takes no notice of how it ended.
# Other jobs may hold the node's cores, so the driver gets more time than it needs when idle.
# shellcheck disable=SC2086
said=$(timeout --kill-after=2 48 perfgate doctor --probe --timeout 25s $PROBE_FLAGS 2>&1 9<&-)
case $? in
0) echo "$said" && exit 0 ;;
124 | 137) said="no answer within 48 s" ;;
esac
echo "$said"
# Slurm reads a reason as one quoted line. Someone else's reason stays.
why=$(printf %s "${said#fail: }" | tr -d "\"'" | tr -s '\n ' ' ' | cut -c1-200)
is_in_state DRAIN || scontrol update NodeName="$node" State=DRAIN Reason="perfgate probe: $why"
exit 1
