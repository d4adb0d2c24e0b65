#!/usr/bin/env bash
# The checks that start from a bare Debian 12, and so download it and take minutes. They need root.
#
# usage: bare_root.sh FOLDER CHECK...
#   package  installs the package with apt, and runs the demo
#   systemd  boots nodes, follows docs/deployment.md on them, and tries the unit
#   slurm    runs deploy/slurm.sh on a Slurm cluster of three nodes
#   cpu      replays the Dockerfile, and runs the containers of the compose and Kubernetes files
#   cuda     replays the Dockerfile's CUDA variant
#
# FOLDER keeps the roots for the next run. PACKAGE names a package that is built already.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
folder=$(realpath -m "${1:?usage: bare_root.sh FOLDER package|systemd|slurm|cpu|cuda...}")

"$here/../../scripts/setup" roots
if [[ ! -d $folder/bare ]]; then
  rm -rf "$folder/partial" && mkdir -p "$folder"
  unshare --mount debootstrap --variant=minbase bookworm "$folder/partial"
  # As in Debian's images, an installation starts no service.
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$folder/partial/usr/sbin/policy-rc.d"
  # For a network that has an authority of its own.
  cp -r /usr/local/share/ca-certificates "$folder/partial/usr/local/share" || true
  mv "$folder/partial" "$folder/bare"
fi

# inside ROOT SCRIPT
inside() {
  unshare --mount --pid --fork --mount-proc --root "$folder/$1" \
    env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive bash -euo pipefail -c "$2"
}

# make_root NAME [DEBIAN_PACKAGE...]: a bare root with those and the package installed.
make_root() {
  PACKAGE=${PACKAGE:-$("$here/../../scripts/package")}
  rm -rf "${folder:?}/$1"
  cp -a "$folder/bare" "$folder/$1"
  cp "$PACKAGE" "$folder/$1/srv/opchain.deb"
  inside "$1" "apt-get update -qq
    apt-get install -qq --no-install-recommends /srv/opchain.deb dataset-fashion-mnist ${*:2}"
}

for check in "${@:2}"; do
  case $check in
    package)
      make_root package
      inside package '/usr/lib/opchain/examples/nearest | grep "^8497 of 10000 correct"'
      ;;
    systemd)
      make_root systemd systemd systemd-sysv openssl
      # The nodes have no network to install from, so they keep what the package depends on.
      inside systemd 'apt-get purge -qq opchain && userdel opchain && rm /usr/sbin/policy-rc.d'
      "$here/hosts.sh" "$folder/systemd" "$PACKAGE" 4 manual.sh
      "$here/hosts.sh" "$folder/systemd" "$PACKAGE" 2 service.sh
      ;;
    slurm)
      make_root slurm systemd systemd-sysv slurmctld slurmd slurm-client
      "$here/hosts.sh" "$folder/slurm" "$PACKAGE" 3 slurm.sh
      ;;
    cpu | cuda)
      unshare --mount --pid --fork --kill-child --mount-proc \
        /usr/bin/python3 -B "$here/containers.py" "$folder/bare" "$check"
      ;;
    *)
      echo "bare_root.sh: there is no check '$check'" >&2
      exit 2
      ;;
  esac
  echo "bare_root.sh: $check passed"
done
