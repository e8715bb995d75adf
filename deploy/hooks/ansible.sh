#!/bin/sh
# The canary's apply and rollback hooks for Ansible.
#
#   ansible.sh PLAYBOOK [ANSIBLE-PLAYBOOK OPTION...]
#
# It runs the playbook on the one node, with the variables perfgate_stack and perfgate_sku.
set -eu
node=${PERFGATE_NODE:?perfgate sets it for a hook}
export ANSIBLE_NOCOLOR=1

# A playbook whose plays match no host ends well, and so does a limit that is a group's name.
listed=$(ansible-playbook --limit "$node" --list-hosts "$@")
hosts=$(echo "$listed" | sed -n 's/^      //p' | sort -u)
if [ "$hosts" != "$node" ]; then
    echo "the playbook would not run on $node alone, but on: $(echo "${hosts:-no host}" | tr '\n' ' ')" >&2
    exit 1
fi

variables="{\"perfgate_stack\": \"$PERFGATE_STACK\", \"perfgate_sku\": \"$PERFGATE_SKU\"}"
if ! log=$(ansible-playbook --limit "$node" --extra-vars "$variables" "$@" 2>&1); then
    # perfgate reports a hook's last line, and Ansible's own is only a count of the failures.
    echo "$log" >&2
    echo "$log" | grep -E '^(fatal|failed):' | tail -n 1 >&2
    exit 1
fi
