#!/usr/bin/env bash
# Follows docs/deployment.md on hosts.sh's workstation, with four nodes. Only the page's commands
# change anything on them; those here look.
set -euo pipefail
# shellcheck source=tests/deploy/page.sh
source "$(dirname "$0")/page.sh"

# The package is built already.
mkdir scripts
printf '#!/bin/sh\necho /srv/opchain.deb\n' >scripts/package
chmod +x scripts/package

statuses() { opchainctl status --check --json | tr -d ' \n'; }
count() { grep -o "$1" | wc -l; }
pids() { statuses | grep -oE '"pid":[0-9]+' | cat -n | sort; }

follow Install
grep -q '^8497 of 10000 correct' output

follow "Make credentials"
follow "Start the nodes"
follow "Check them"
grep -Eq '^epoch 1: .* accuracy 8[0-9]\.' output
test "$(statuses | count '"tls":"mutual"')" = 3
for node in node1 node2 node3; do
  # Hundreds of all-reduces of a megabyte have crossed its link.
  test "$(ssh $node cat /proc/net/dev | awk '$1 == "eth0:" { print $2 }')" -gt 200000000
  ssh $node stat -c '%U:%G:%a' /etc/opchain/credentials/tls.key | grep -x root:opchain:640
done

follow "Add a node"
test "$(statuses | count '"tls":"mutual"')" = 4

before=$(pids)
follow "Add a user"
test "$(pids)" = "$before"
exits_with 5 opchainctl --credentials ~/cluster/users/bob --worker node1 drain

follow Upgrade
after=$(pids)
test -z "$(comm -12 <(echo "$before") <(echo "$after"))"

ssh node4 touch /var/lib/opchain/saved.npy
follow Remove
ssh node4 'ls /var/lib/opchain/saved.npy /etc/opchain/credentials/tls.key && id opchain'
exits_with 1 ssh node4 test -e /usr/bin/opchaind -o -e /etc/opchain/opchaind.yaml
