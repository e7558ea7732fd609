//! Configuration that a host applies at boot, with nothing but a shell, iproute2 and ethtool.

use super::quoted;
use crate::launch;
use crate::policy::{Policy, Trust};

pub(super) const UNIT_HEAD: &str = "[Unit]
Description=Lossless RoCE settings
Wants=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
After=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
Before=kubelet.service

[Install]
WantedBy=multi-user.target

[Service]
Type=oneshot
RemainAfterExit=yes
";

const LINK_PAUSE_OFF: &str = r#"    if ethtool -a "$1" | grep -Eq '^(RX|TX):.*on$'; then
        ethtool -A "$1" rx off tx off && paused=yes || status=1
    fi
"#;

pub fn sysctl(policy: &Policy) -> String {
    let ecn = policy.host.tcp_ecn;
    format!(
        "# ECN for TCP in the host's network namespace. It has no effect on RoCE.\n\
         net.ipv4.tcp_ecn = {ecn}\n\
         net.ipv4.tcp_ecn_fallback = 1\n"
    )
}

pub fn environment(policy: &Policy) -> String {
    let (tos, dscp) = (policy.roce.tos(), policy.roce.dscp);
    let lines: String =
        launch::CLASS_VARIABLES.iter().map(|name| format!("export {name}={tos}\n")).collect();
    format!(
        "# shellcheck shell=sh\n\
         # ToS {tos} is DSCP {dscp} with ECT(0). libfabric has no variable: use `rocemark exec`.\n\
         {lines}"
    )
}

/// A unit that needs no other file.
pub fn systemd(policy: &Policy) -> String {
    let escaped = |line: &str| {
        format!("StandardInputText={}\n", line.trim().replace('\\', r"\\").replace('%', "%%"))
    };
    let script: String =
        script(policy, "").lines().skip(1).filter(|line| !line.is_empty()).map(escaped).collect();
    format!(
        "# Save as /etc/systemd/system/roce-lossless.service, and enable it.\n\
         {UNIT_HEAD}ExecStart=/bin/sh -s\n\
         {script}"
    )
}

pub fn network_manager(policy: &Policy) -> String {
    script(
        policy,
        "# Save as /etc/NetworkManager/dispatcher.d/50-roce-lossless, with mode 0755.\n\
         [ \"${2:-}\" = up ] || exit 0\n",
    )
}

/// Finds ports by their RDMA device, not by the interface's name. Every step is tried, and any
/// failure shows in the exit status.
pub(super) fn script(policy: &Policy, preamble: &str) -> String {
    let (roce, host) = (&policy.roce, &policy.host);
    let (tos, priority, cnp_dscp, cnp_priority) =
        (roce.tos(), roce.priority, roce.cnp_dscp, roce.cnp_priority);
    let classify = match host.trust {
        Trust::Dscp => format!(
            "replace dev \"$1\" dscp-prio {}:{priority} {cnp_dscp}:{cnp_priority}",
            roce.dscp
        ),
        Trust::Pcp => "flush dev \"$1\" dscp-prio".into(),
    };
    let lossless: String = (0..8)
        .filter(|priority| host.pfc >> priority & 1 != 0)
        .map(|priority| format!(" {priority}:on"))
        .collect();
    let link_pause = if host.pfc == 0 { "" } else { LINK_PAUSE_OFF };
    let exclude: String = host
        .exclude
        .iter()
        .map(|pattern| format!("    case $device in {}) continue ;; esac\n", glob(pattern)))
        .collect();
    let force = if host.force_class {
        format!(
            "    echo {tos} > \"/sys/class/infiniband/$device/tc/$number/traffic_class\" || status=1\n"
        )
    } else {
        String::new()
    };
    format!(
        r#"#!/bin/sh
# Lossless RoCE: DSCP {dscp} on priority {priority}. Written by `rocemark render`.
{preamble}status=0

set_link() {{
    dcb app {classify} || status=1
    paused=
{link_pause}    if ! dcb pfc set dev "$1" prio-pfc all:off{lossless}; then
        status=1
        # A link must not be left with neither.
        [ -z "$paused" ] || ethtool -A "$1" rx on tx on
    fi
    # Only NVIDIA's OFED driver has these; elsewhere the firmware decides.
    ecn=/sys/class/net/$1/ecn
    [ -d "$ecn" ] || return 0
    echo 1 > "$ecn/roce_np/enable/{priority}" || status=1
    echo 1 > "$ecn/roce_rp/enable/{priority}" || status=1
    echo {cnp_dscp} > "$ecn/roce_np/cnp_dscp" || status=1
    echo {cnp_priority} > "$ecn/roce_np/cnp_802p_prio" || status=1
}}

modprobe rdma_cm || status=1
for port in /sys/class/infiniband/*/ports/*; do
    grep -qsx Ethernet "$port/link_layer" || continue
    number=$(basename "$port")
    device=$(basename "$(dirname "$(dirname "$port")")")
{exclude}    cm=/sys/kernel/config/rdma_cm/$device
    {{ mkdir -p "$cm" && echo {tos} > "$cm/ports/$number/default_roce_tos" && rmdir "$cm"; }} || status=1
{force}    # The link of a virtual function belongs to its physical function.
    [ -e "/sys/class/infiniband/$device/device/physfn" ] && continue
    netdev=$(cat "$port/gid_attrs/ndevs/0") || {{ status=1; continue; }}
    members=$netdev
    for list in "/sys/class/net/$netdev/bonding/slaves" "/sys/class/net/$netdev/master/bonding/slaves"; do
        [ -r "$list" ] && members=$(cat "$list")
    done
    set -f
    for member in $members; do set_link "$member"; done
    set +f
done
exit "$status"
"#,
        dscp = roce.dscp
    )
}

/// A pattern in which nothing but `*` and `?` is special.
fn glob(pattern: &str) -> String {
    let part = |part: &str| match part.strip_suffix(['*', '?']) {
        Some(literal) => quoted(literal) + &part[literal.len()..],
        None => quoted(part),
    };
    Some(pattern.split_inclusive(['*', '?']).map(part).collect::<String>())
        .filter(|glob| !glob.is_empty())
        .unwrap_or_else(|| quoted(""))
}
