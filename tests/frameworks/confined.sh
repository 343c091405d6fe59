#!/bin/bash
# Run a command where only loopback exists, and fail if it tries any other address.
set -eu
trace=$(mktemp)
PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user --net bash -c 'ip link set lo up && exec "$@"' bash \
    strace --follow-forks --seccomp-bpf --quiet=all --trace=connect,sendto,sendmsg,sendmmsg --output="$trace" "$@"
if grep -oE 'inet_(addr|pton)\([^)]*\)' "$trace" | grep -vE '"(127\.|::1"|::ffff:127\.|::"|0\.0\.0\.0")'; then
    echo "it tried an address beyond loopback" >&2
    exit 1
fi
