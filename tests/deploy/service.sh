#!/usr/bin/env bash
# The package's unit under a real systemd, on hosts.sh's workstation with two nodes.
# shellcheck disable=SC2029 # Commands for ssh are expanded here on purpose.
set -euo pipefail
# shellcheck source=tests/deploy/page.sh
source "$(dirname "$0")/page.sh"

show() { ssh "$node" systemctl show --value --property "$1" opchaind; }
serves() { ssh "$node" opchainctl --worker unix:/run/opchain/worker.sock status --check; }
has() { [[ $(show "$1") == "$2" ]]; }
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline))
    sleep 0.2
  done
}
install_package() { ssh "$node" sudo apt-get install -qq --reinstall /srv/opchain.deb; }

echo "== It starts on installation, and only root can reach it"
node=node1
install_package
serves
exits_with 3 ssh $node setpriv --reuid nobody opchainctl --worker unix:/run/opchain/worker.sock status
ssh $node grep -E '^Seccomp:.2' "/proc/$(show MainPID)/status"

echo "== In its sandbox it resolves names, shares memory, compiles kernels and keeps them"
ssh $node 'openssl rand -hex 16 | install -m 640 -g opchain /dev/stdin /etc/opchain/token
  echo "{listen: [localhost, unix:/run/opchain/worker.sock], token_file: token}" >/etc/opchain/opchaind.yaml
  systemctl restart opchaind'
ssh $node OPCHAIN_TOKEN_FILE=/etc/opchain/token /usr/lib/opchain/examples/train --workers localhost --epochs 2 &
eventually ssh $node grep -m1 memfd: "/proc/$(show MainPID)/maps"
wait $!
ssh $node grep -m1 @opchain- /proc/net/unix
test -n "$(ssh $node find /var/cache/opchain -type f)"

echo "== An upgrade keeps the worker and its settings"
pid=$(show MainPID)
install_package
has MainPID "$pid"
ssh $node grep localhost /etc/opchain/opchaind.yaml

echo "== A mistake fails a reload, and stops a start for good"
ssh $node 'echo "memory_limt: 1GiB" >/etc/opchain/opchaind.yaml'
exits_with 1 ssh $node systemctl reload opchaind
has MainPID "$pid"
exits_with 1 ssh $node systemctl restart opchaind
has ExecMainStatus 2
has SubState failed

echo "== The watchdog spares a healthy worker, and replaces a frozen one"
ssh $node 'echo "listen: unix:/run/opchain/worker.sock" >/etc/opchain/opchaind.yaml
  mkdir /etc/systemd/system/opchaind.service.d
  printf "[Service]\nWatchdogSec=5\n" >/etc/systemd/system/opchaind.service.d/quick.conf
  systemctl daemon-reload && systemctl restart opchaind'
fed_for_long() { (($(show WatchdogTimestampMonotonic) - $(show ActiveEnterTimestampMonotonic) > 6000000)); }
eventually fed_for_long
has NRestarts 0
ssh $node "kill -STOP $(show MainPID)"
eventually has NRestarts 1
eventually serves

echo "== With the drop-in for GPUs, it starts and insists on them"
exits_with 1 ssh $node "$(commands GPUs)"
has PrivateDevices no
ssh $node journalctl --sync
ssh $node journalctl -u opchaind | grep 'opchaind: gpus: '

echo "== Removal stops it, and a disabled unit stays so"
ssh $node 'sed -i /gpus/d /etc/opchain/opchaind.yaml && systemctl restart opchaind && systemctl disable opchaind'
ssh $node sudo apt-get remove -qq opchain
has MainPID 0
install_package
has MainPID 0

echo "== A worker from source outlasts the package's installation, and then moves to it"
node=node2
# The page's first two lines would build what the package holds.
ssh $node 'dpkg-deb -x /srv/opchain.deb /tmp/built && cp -a /tmp/built/usr/{bin,lib} /usr/local && ldconfig'
ssh $node "set -e; cd /mnt; $(commands "From source" | tail -n +3)"
ssh $node touch /var/lib/opchain/saved.npy
pid=$(show MainPID)
ssh $node "set -e; package=/srv/opchain.deb; $(commands "Moving to the package" | head -1)"
has MainPID "$pid"
ssh $node systemctl restart opchaind
ssh $node "set -e; $(commands "Moving to the package" | tail -n +2)"
has User opchain
ssh $node opchainctl --worker node2 --token-file /etc/opchain/token status --check
ssh $node stat -c %U /var/lib/opchain/saved.npy | grep -x opchain
