#!/bin/bash
# Prepares the guest for containerd and the kubelet. RUNTIME is where their packages are unpacked.
#
#   node.sh RUNTIME
set -eu
test -e /exchange/script
here=$(dirname "$0")

hostname node
ip address add 10.9.0.1/32 dev lo
mkdir -p /dev/shm /dev/pts /var/lib/{containerd,kubelet} /etc/{containerd,cni/net.d,kubernetes/pods} /opt/cni/bin
# An overlay cannot be the upper layer of another.
for place in /dev/shm /var/lib/{containerd,kubelet}; do mount -t tmpfs none "$place"; done
mount -t devpts none /dev/pts
mount -t securityfs none /sys/kernel/security
# As systemd does.
mount --make-rshared /
# With these, containerd confines each container that is not privileged, as on Ubuntu.
cp "$1/sbin/apparmor_parser" /sbin
cp -r "$1"/etc/apparmor* /etc
cp -r "$1/usr/share/apparmor-features" /usr/share

rm -f /etc/cni/net.d/*
for name in loopback soft-roce; do install "$here/cni.sh" "/opt/cni/bin/$name"; done
echo '{"cniVersion": "1.0.0", "name": "fabric", "type": "soft-roce"}' > /etc/cni/net.d/fabric.conf

cat > /etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
stats_collect_period = 3600
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.nri.v1.nri"]
disable = false
END

# It serves nothing and measures little, as the emulator has no time to spare.
cat > /etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/pods
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
enableServer: false
healthzPort: 0
readOnlyPort: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: { memory.available: "0%" }
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
syncFrequency: 10m
resolvConf: ""
END
