#!/usr/bin/env bash
# Makes a workstation and some nodes, each with its own network namespace and its own throwaway copy
# of ROOT, and runs a script on the workstation. There, ssh and scp reach the nodes, the repository
# is at /mnt, the package is /srv/opchain.deb, and all hosts share an empty /home. It needs root.
#
# usage: hosts.sh ROOT PACKAGE NODES SCRIPT
#
# If ROOT is /, systemctl is a stand-in. Any other must have systemd, which each node then boots.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
base=$1 package=$2 nodes=$3 script=$4

# Every mount, link and process ends with these namespaces.
if (($$ != 1)); then
  isolated=(unshare --mount --net --uts --pid --fork --kill-child --mount-proc)
  scratch=$(mktemp -d)
  trap 'rmdir "$scratch"' EXIT
  if ! "${isolated[@]}" sh -c "mount -t tmpfs tmpfs $scratch && ip link add type bridge"; then
    echo "skipped: this needs root, and namespaces"
    exit 77
  fi
  "${isolated[@]}" "$0" "$@" "$scratch"
  exit
fi
scratch=$5
mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch/home"
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

make_root() {
  local root=$scratch/$1 n
  mkdir "$root"{,.upper,.work}
  mount -t overlay -o "lowerdir=$base,upperdir=$root.upper,workdir=$root.work" overlay "$root"
  for folder in run root var/lib/apt/lists; do mount -t tmpfs -o mode=755 tmpfs "$root/$folder"; done
  mount --bind "$scratch/home" "$root/home"
  mount --bind -o ro "$here/../.." "$root/mnt"
  install -m 644 "$package" "$root/srv/opchain.deb"
  install "$here"/stand_ins/{ssh,scp,sudo} "$root/usr/local/sbin"
  rm -f "$root"/etc/{hostname,hosts}
  echo "$1" >"$root/etc/hostname"
  echo 127.0.0.1 localhost >"$root/etc/hosts"
  for ((n = 1; n <= nodes; n++)); do echo "192.0.2.$n node$n" >>"$root/etc/hosts"; done
  if [[ $base == / ]]; then
    install "$here/stand_ins/systemctl" "$root/usr/local/sbin"
    # Indexing the manual pages takes longer than all the rest of an installation.
    rm -f "$root/var/lib/man-db/auto-update"
    # This machine may be a node itself.
    rm -rf "$root"/{etc,var/lib}/opchain "$root"/usr/local/{bin/opchain*,lib/libopchain*}
  fi
}

# Becomes the parent of the node's first process.
run_node() {
  if [[ $base == / ]]; then
    mount --rbind /dev "$scratch/$1/dev"
    # A shell, so that orphans are reaped.
    exec unshare --net --uts --pid --fork --mount-proc --root "$scratch/$1" \
      bash -c 'touch /run/node-started; sleep infinity; exit'
  fi
  mkdir "$cgroup/$1"
  echo 0 >"$cgroup/$1/cgroup.procs"
  exec systemd-nspawn --directory "$scratch/$1" --boot --private-network --quiet --console=passive \
    --register=no --keep-unit --link-journal=no --resolv-conf=off --timezone=off
}

# Sets pid to the node's first process. Its parent has other children on the way there.
has_started() {
  local sign=run/systemd/private
  [[ $base != / ]] || sign=run/node-started
  pid=$(pgrep --parent "$1" -x 'bash|systemd') && [[ -e /proc/$pid/root/$sign ]]
}

if [[ $base != / ]]; then
  # Each systemd gets a control group of its own, which outlives the namespaces unless it is removed.
  mount -t tmpfs tmpfs /run
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  cgroup=$(mktemp -d /sys/fs/cgroup/opchain-hosts-XXXXXX)
  finish() {
    echo 1 >"$cgroup/cgroup.kill"
    while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.1; done
    find "$cgroup" -type d -delete
  }
  trap finish EXIT
fi

make_root workstation
mount --rbind /dev "$scratch/workstation/dev"
mount -t proc proc "$scratch/workstation/proc"
mkdir "$scratch/workstation/run/hosts"
ip -batch - <<EOF
link set lo up
link add switch up type bridge
address add 192.0.2.100/24 dev switch
EOF

for ((n = 1; n <= nodes; n++)); do
  make_root node$n
  run_node node$n </dev/null &
  disown
  until has_started $!; do
    kill -0 $!
    sleep 0.05
  done
  echo "$pid" >"$scratch/workstation/run/hosts/node$n"
  ip link add port$n master switch up type veth peer name eth0 netns "$pid"
  nsenter --target "$pid" --net ip -batch - <<EOF
link set lo up
link set eth0 up
address add 192.0.2.$n/24 dev eth0
EOF
done

chroot "$scratch/workstation" env -i -C /root HOME=/root PATH="$PATH" "/mnt/tests/deploy/$script"
