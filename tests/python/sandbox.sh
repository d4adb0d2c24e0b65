#!/usr/bin/env bash
# Sourced by the script that manual.py makes of a page, which is the first process of new user,
# network, mount and PID namespaces. So its ports are its own, and all that it starts ends with it.
set -euo pipefail

# The manual's hosts are all this one.
ip link set lo up
ip address add 10.0.0.1/32 dev lo
cat >hosts <<EOF
127.0.0.1 localhost
127.0.1.1 node1 workers.example
127.0.1.2 node2 workers.example
127.0.1.3 node3 workers.example
EOF
mount --bind hosts /etc/hosts

# await PATTERN FILE, while the process that was started last is alive.
await() {
  while kill -0 $! && ! grep -qs "$1" "$2"; do sleep 0.01; done
  grep -q "$1" "$2" || { cat "$2" >&2 && false; }
}

# Runs opchaind as if in another terminal, and returns once it is ready.
start() {
  local log
  log=$(mktemp)
  opchaind "$@" 2>"$log" &
  await 'listening on' "$log"
}

# Three workers with TLS, and their credentials in cluster/.
start_nodes() {
  opchainctl credentials create cluster --admin admin --client alice \
    --node={node1,node2,node3}=workers.example
  for node in node1 node2 node3; do
    start --listen $node --credentials cluster/nodes/$node --threads 1
  done
}
