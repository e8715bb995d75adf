#!/bin/sh
# The canary's reserve, release and drain hooks for Slurm. They need an operator's rights there.
#
#   slurm.sh reserve|release|drain|reboot [RESERVATION]
#
# All reserved nodes are in one reservation, named perfgate by default, so that the transport can
# have `options: [--reservation=perfgate]`. Other users' jobs run to their end, and none starts.
# `reboot` is for an apply or rollback hook, and needs a RebootProgram in slurm.conf.
set -eu
action=${1:-} name=${2:-perfgate} node=${PERFGATE_NODE:?perfgate sets it for a hook}
lock=${PERFGATE_LOCKS:-/tmp/perfgate-locks}

members() {
    all=$(scontrol --oneliner show reservation)
    list=$(echo "$all" | grep "^ReservationName=$name " | sed 's/.* Nodes=\([^ ]*\).*/\1/')
    [ -z "$list" ] || scontrol show hostnames "$list"
}

# Hooks run side by side, and Slurm 22.05 can only replace a reservation's whole list of nodes.
edit() (
    mkdir -p "$lock"
    [ -e "$lock/slurm-$name.lock" ] || (umask 0 && : >>"$lock/slurm-$name.lock")
    exec 9<"$lock/slurm-$name.lock"
    flock 9
    before=$(members)
    after=$(echo "$before" | grep -vxF -e "$node" -e "" || true)
    [ "$1" = remove ] || after="$after $node"
    # shellcheck disable=SC2086
    after=$(echo $after | tr ' ' ,)
    if [ -z "$after" ]; then
        [ -z "$before" ] || scontrol delete ReservationName="$name"
    elif [ -z "$before" ]; then
        scontrol create reservation ReservationName="$name" Users="$(id -un)" Nodes="$after" \
            StartTime=now Duration=UNLIMITED Flags=IGNORE_JOBS
    else
        scontrol update ReservationName="$name" Nodes="$after"
    fi
)

reason() {
    sinfo --noheader --Node --nodes="$node" --format=%E
}

field() {
    shown=$(scontrol --oneliner show node "$node") || exit
    echo "$shown" | grep -o " $1=[^ ]*" | head -n 1
}

case $action in
reserve)
    why=$(reason)
    edit add
    # A drained node takes no job, not even perfgate's. Only perfgate's own drain is lifted.
    case $why in perfgate:*)
        scontrol update NodeName="$node" State=RESUME
        # Slurm then marks it with a star, and starts nothing on it, until it next answers.
        for _ in $(seq 180); do
            sinfo --noheader --nodes="$node" --format=%t | grep -qF '*' || break
            sleep 1
        done
        ;;
    esac
    while jobs=$(squeue --noheader --nodelist="$node" --format=%i) || exit; [ -n "$jobs" ]; do
        sleep "${POLL_SECONDS:-10}"
    done
    ;;
release)
    edit remove
    ;;
drain)
    # Slurm reads a reason as one quoted line. Someone else's reason stays, and so does their drain.
    why=$(printf %s "${PERFGATE_MESSAGE:-it failed}" | tr -d "\"'" | tr '\n' ' ' | cut -c1-200)
    case $(reason) in none* | perfgate:* | "Not responding"*)
        scontrol update NodeName="$node" State=DRAIN Reason="perfgate: $why" ;;
    esac
    edit remove
    ;;
reboot)
    # Slurm marks a node DOWN that reboots behind its back. RESUME would lift someone else's drain.
    booted=$(field BootTime)
    case $(reason) in
    none* | perfgate:*) scontrol reboot nextstate=RESUME "$node" ;;
    *) scontrol reboot "$node" ;;
    esac
    while state=$(field State) || exit; echo "$state" | grep -q REBOOT; do
        sleep "${POLL_SECONDS:-10}"
    done
    if echo "$state" | grep -q '=DOWN' || [ "$(field BootTime)" = "$booted" ]; then
        echo "$node has not come back from its reboot: $(reason)" >&2
        exit 1
    fi
    ;;
*)
    echo "usage: slurm.sh reserve|release|drain|reboot [RESERVATION]" >&2
    exit 2
    ;;
esac
