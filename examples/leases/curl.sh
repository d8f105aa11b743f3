#!/usr/bin/env bash
# Takes a lease, works under it, and releases it, with curl and jq on a node's own host.
set -euo pipefail

ask() {
    curl --silent --show-error --fail-with-body --unix-socket "${TENURE_DATA_DIR:-/var/lib/tenure}/agent.sock" \
        --data "$2" "http://agent/v1/policies/default/leases/report/$1"
}

# With an id of its own, the request is safe to send again if its reply is lost.
token=$(ask acquire "{\"id\": \"$(cat /proc/sys/kernel/random/uuid)\", \"ttl\": \"10s\", \"wait\": \"20s\"}" | jq .token)

for part in 1 2 3; do
    # The time counts from before the request, so this part must be over by then.
    valid_for=$(ask renew "{\"token\": $token}" | jq .validForMs)
    echo "part $part, with token $token, has $valid_for ms"
done

ask release "{\"token\": $token}"
