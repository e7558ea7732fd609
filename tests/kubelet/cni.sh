#!/bin/bash
# A CNI plugin. It gives a pod an interface on the bridge `fabric`, and moves a Soft-RoCE device on
# that interface into the pod's namespace, as sriov-cni and rdma-cni do with a virtual function.
# Under the name `loopback` it is the plugin that containerd calls for every pod.
set -eu
cat > /dev/null
namespace=${CNI_NETNS##*/}
device=rxe_${CNI_CONTAINERID:0:8}

case ${0##*/}:$CNI_COMMAND in
loopback:ADD)
    ip -n "$namespace" link set lo up
    echo '{"cniVersion": "0.3.1"}'
    ;;
soft-roce:ADD)
    number=1
    until mkdir -p /run/addresses && mkdir "/run/addresses/$number" 2> /dev/null; do
        number=$((number + 1))
    done
    ip link add "pod$number" master fabric up type veth peer name "$CNI_IFNAME" netns "$namespace"
    ip -n "$namespace" address add "10.1.0.$number/24" dev "$CNI_IFNAME"
    ip -n "$namespace" link set "$CNI_IFNAME" up
    # The device appears on the host, wherever its interface is.
    nsenter --net="$CNI_NETNS" rdma link add "$device" type rxe netdev "$CNI_IFNAME"
    rdma dev set "$device" netns "$namespace"
    echo "{\"cniVersion\": \"1.0.0\", \"interfaces\": [{\"name\": \"$CNI_IFNAME\", \"sandbox\": \"$CNI_NETNS\"}],
        \"ips\": [{\"interface\": 0, \"address\": \"10.1.0.$number/24\"}]}"
    ;;
soft-roce:DEL)
    # The runtime may ask twice, and with no namespace.
    nsenter --net="$CNI_NETNS" rdma link delete "$device" 2> /dev/null || true
    ;;
esac
