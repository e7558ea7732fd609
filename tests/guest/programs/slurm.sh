#!/bin/bash
# Starts a Slurm of one node in the guest, without systemd. Each argument is one more line of slurm.conf.
set -euo pipefail
node=guest
hostname $node
rm -rf /var/spool/slurm
mkdir -p /run/munge /var/spool/slurm/{controller,node} /etc/slurm
if [ ! -e /run/munge/key ]; then
    head -c 128 /dev/urandom > /run/munge/key
    chmod 600 /run/munge/key
    munged --force --key-file /run/munge/key --log-file /run/munge/log
fi

cat > /etc/slurm/slurm.conf << END
ClusterName=guest
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool/slurm/controller
SlurmdSpoolDir=/var/spool/slurm/node
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
MpiDefault=none
NodeName=$node NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
PartitionName=train Nodes=ALL
PartitionName=serve Nodes=ALL
END
printf '%s\n' "$@" >> /etc/slurm/slurm.conf
echo IgnoreSystemd=yes > /etc/slurm/cgroup.conf

tree=/sys/fs/cgroup
mkdir -p $tree/system.slice/{,"$node"_}slurmstepd.scope/system
for parent in $tree $tree/system.slice; do
    echo +cpuset +cpu +memory > "$parent/cgroup.subtree_control"
done
slurmctld
slurmd
