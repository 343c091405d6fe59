#!/bin/bash
# The check as `up` will run it: run_check.sh FRAMEWORK PROCESSES CLIENT
set -eu
for index in $(seq 0 $(($2 - 1))); do
    TPUVM_WORKER=$index TPUVM_WORKER_COUNT=$2 python check.py \
        "{\"framework\": \"$1\", \"devices\": $((8 * $2)), \"local_devices\": 8, \"client\": $3}" &
done
for _ in $(seq "$2"); do wait -n; done
