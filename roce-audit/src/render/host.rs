//! Configuration that a host applies at boot, with nothing but a shell, iproute2 and ethtool.

use roce_model::job::{CLASS_VARIABLES, GIVEN_VARIABLE};
use roce_model::policy::Policy;

use super::script::script;

/// Each new device restarts it, and a card can bring a hundred VFs at once: hence no start limit.
pub(super) const UNIT_HEAD: &str = "[Unit]
Description=Lossless RoCE settings
Wants=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
After=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
Before=kubelet.service
StartLimitIntervalSec=0

[Install]
WantedBy=multi-user.target

[Service]
Type=oneshot
RemainAfterExit=yes
";

/// The events after which settings are missing: a new RDMA device, the interface of a physical
/// function under its final name, and RDMA CM, which keeps the default ToS, being loaded again.
const EVENTS: [&str; 3] = [
    r#"SUBSYSTEM=="infiniband""#,
    r#"SUBSYSTEM=="net", TEST=="device/infiniband", TEST!="device/physfn""#,
    r#"SUBSYSTEM=="module", KERNEL=="rdma_cm""#,
];
const RULES_DIRECTORY: &str = "/run/udev/rules.d";
/// NCCL's class for the receiver's side. NVIDIA's net plugin defaults it to 0, not to `NCCL_IB_TC`
/// (nccl-rdma-sharp-plugins 2f5ac02, src/ib_plugin.c).
const FIFO_CLASS: &str = "NCCL_IB_FIFO_TC";

/// A restart, unlike a start, also runs a unit that is active or is still running.
pub(super) fn udev_rules(unit: &str) -> String {
    let run = format!(r#"RUN+="/bin/systemctl --no-block restart {unit}""#);
    EVENTS.iter().map(|event| format!("ACTION==\"add\", {event}, {run}\n")).collect()
}

pub fn sysctl(policy: &Policy) -> String {
    let ecn = policy.host.tcp_ecn;
    format!(
        "# ECN for TCP in the host's network namespace. It has no effect on RoCE.\n\
         net.ipv4.tcp_ecn = {ecn}\n\
         net.ipv4.tcp_ecn_fallback = 1\n"
    )
}

pub fn environment(policy: &Policy) -> String {
    let tos = policy.roce.tos();
    let dscp = policy.roce.dscp;
    let own = match policy.rule_parting_tenants() {
        Some(_) => format!("\"${{{GIVEN_VARIABLE}:-{tos}}}\""),
        None => tos.to_string(),
    };
    let lines: String =
        CLASS_VARIABLES.iter().map(|name| format!("export {name}={own}\n")).collect();
    format!(
        "# shellcheck shell=sh\n\
         # ToS {tos} is DSCP {dscp} with ECT(0). libfabric has no variable: use `rocemark exec`.\n\
         {lines}\
         export {FIFO_CLASS}=\"${{{FIFO_CLASS}:-{tos}}}\"\n"
    )
}

/// A unit that needs no other file: it keeps its udev rules under /run until it is stopped.
pub fn systemd(policy: &Policy) -> String {
    let escaped = |line: &str| {
        format!("StandardInputText={}\n", line.trim().replace('\\', r"\\").replace('%', "%%"))
    };
    let script = script(policy, &install_rules());
    let lines = script.lines().skip(1).filter(|line| !line.is_empty());
    format!(
        "# Save as /etc/systemd/system/roce-lossless.service, and enable it.\n\
         {UNIT_HEAD}ExecStart=/bin/sh -s %n\n\
         ExecStop=/bin/rm -f {RULES_DIRECTORY}/99-%N.rules\n\
         {}",
        lines.map(escaped).collect::<String>()
    )
}

/// It comes before the devices are listed, so that none can appear unnoticed.
fn install_rules() -> String {
    let rules = udev_rules("$1");
    format!(
        r#"# Has udev run this unit, $1, again when a driver reload or a new VF brings a device.
watch_devices() {{
    mkdir -p {RULES_DIRECTORY} || return
    cat > "{RULES_DIRECTORY}/99-${{1%.service}}.rules" <<RULES || return
{rules}RULES
    udevadm control --reload
}}
[ -z "${{1:-}}" ] || watch_devices "$1" || echo "roce-lossless: new devices will not be noticed" >&2
"#
    )
}

pub fn network_manager(policy: &Policy) -> String {
    script(
        policy,
        "# Save as /etc/NetworkManager/dispatcher.d/50-roce-lossless, with mode 0755.\n\
         [ \"${2:-}\" = up ] || exit 0\n",
    )
}
