#!/bin/sh
# The canary's hooks for Kubernetes, where NVIDIA's GPU Operator runs the driver.
#
#   kubernetes.sh reserve|apply|rollback|release|drain [KUBECTL OPTION...]
#
# Each stack needs an NVIDIADriver resource with `nodeSelector: {perfgate/stack: ITS NAME}`, and
# each node that label. To change a node is then to change its label. OPERATOR_NAMESPACE names
# the operator's namespace, if that is not gpu-operator.
set -eu
action=${1:-} node=${PERFGATE_NODE:?perfgate sets it for a hook}
[ $# -eq 0 ] || shift
label=perfgate/stack mark=perfgate/reserved
# The operator's own upgrade controller passes over a node that has this label.
skip=nvidia.com/gpu-driver-upgrade.skip

fail() {
    echo "$1" >&2
    exit 1
}

evict() {
    kubectl "$@" drain "$node" --ignore-daemonsets --delete-emptydir-data
}

has_its_driver() {
    pods=$(kubectl "$@" get pods --namespace="${OPERATOR_NAMESPACE:-gpu-operator}" \
        --selector=app.kubernetes.io/component=nvidia-driver --field-selector="spec.nodeName=$node" \
        --output="jsonpath={range .items[*]}{.spec.nodeSelector.$label} {.status.conditions[?(@.type==\"Ready\")].status}{\"\\n\"}{end}") || exit
    [ "$pods" = "$PERFGATE_STACK True" ]
}

case $action in
reserve)
    # The mark says that the cordon is perfgate's, and what the skip label was before.
    if [ -z "$(kubectl "$@" get node "$node" --output="jsonpath={.metadata.annotations.$mark}")" ]; then
        cordoned=$(kubectl "$@" get node "$node" --output='jsonpath={.spec.unschedulable}')
        [ "$cordoned" != true ] || fail "someone else has cordoned $node"
        was=$(kubectl "$@" get node "$node" \
            --output='jsonpath={.metadata.labels.nvidia\.com/gpu-driver-upgrade\.skip}')
        kubectl "$@" annotate node "$node" "$mark=${was:-unset}"
    fi
    kubectl "$@" label node "$node" --overwrite "$skip=true"
    evict "$@"
    ;;
apply | rollback)
    # Under a label that no resource selects, the node would lose its driver and get no other.
    stacks=$(kubectl "$@" get nvidiadrivers \
        --output="jsonpath={range .items[*]}{.spec.nodeSelector.$label}{\"\\n\"}{end}")
    echo "$stacks" | grep -qxF "$PERFGATE_STACK" || fail "no NVIDIADriver selects $label=$PERFGATE_STACK"
    kubectl "$@" label node "$node" --overwrite "$label=$PERFGATE_STACK"
    until has_its_driver "$@"; do
        sleep "${POLL_SECONDS:-10}"
    done
    evict "$@" # The operator may uncordon a node when it has loaded the driver.
    ;;
release)
    was=$(kubectl "$@" get node "$node" --output="jsonpath={.metadata.annotations.$mark}")
    [ -n "$was" ] || exit 0
    if [ "$was" = unset ]; then skip=$skip-; else skip=$skip=$was; fi
    kubectl "$@" label node "$node" --overwrite "$skip"
    kubectl "$@" uncordon "$node"
    kubectl "$@" annotate node "$node" "$mark-" perfgate/drained-
    ;;
drain)
    kubectl "$@" cordon "$node"
    kubectl "$@" annotate node "$node" --overwrite "perfgate/drained=${PERFGATE_MESSAGE:-it failed}"
    ;;
*)
    echo "usage: kubernetes.sh reserve|apply|rollback|release|drain [KUBECTL OPTION...]" >&2
    exit 2
    ;;
esac
