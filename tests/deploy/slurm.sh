#!/usr/bin/env bash
# Submits docs/deployment.md's job to a real Slurm, on hosts.sh's workstation with three nodes.
# shellcheck disable=SC2029 # Commands for ssh are expanded here on purpose.
set -euo pipefail
# shellcheck source=tests/deploy/page.sh
source "$(dirname "$0")/page.sh"

# The nodes claim the size that the page asks for.
cat >/home/slurm.conf <<EOF
ClusterName=test
SlurmctldHost=node1
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=node[1-3] CPUs=16 RealMemory=70000
PartitionName=all Nodes=ALL Default=YES
EOF
# Nothing above uses it, but the choice that slurmd would make needs D-Bus and a pure version 2.
echo CgroupPlugin=cgroup/v1 >/home/cgroup.conf
for node in node1 node2 node3; do
  ssh $node 'cp /home/*.conf /etc/slurm && systemctl restart munge slurmd'
done
ssh node1 systemctl restart slurmctld

install -d -o nobody /home/user
cp -r /mnt/deploy /home/user
submit() {
  ssh node1 "cd /home/user && SBATCH_WAIT=1 timeout 300 setpriv --reuid nobody --regid nogroup --clear-groups $1"
}
trap 'cat /home/user/slurm-*.out' EXIT

submit "$(commands Slurm)"
grep -Eq '^epoch 8: .* accuracy 8[0-9]\.' /home/user/slurm-1.out
test "$(grep -c 'got SIGTERM' /home/user/slurm-1.out)" = 3

exits_with 7 submit "sbatch --nodes 2 deploy/slurm.sh sh -c 'exit 7'"
test -z "$(find /home/user -name '.opchain-*')"
