//! Commands for the CLI of Enterprise SONiC.

use roce_model::policy::Policy;

use super::{ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, Switch, priorities};

/// Where AMD's RoCE guide puts the lossy classes (ROCm/gpu-cluster-networking 1156b4e).
const LOSSY_GROUP: u8 = 7;

/// The maps and policies, and their use on each port.
pub fn enterprise_sonic(policy: &Policy, switch: &Switch<'_>) -> String {
    let roce = &policy.roce;
    let priority = roce.priority;
    let cnp_priority = roce.cnp_priority;
    let each = |line: &dyn Fn(u8) -> String| (0..8).map(line).collect::<String>();
    let group = |class: u8| {
        if policy.host.pfc >> class & 1 != 0 || class == priority { class } else { LOSSY_GROUP }
    };
    let mut commands = Switch::notice('!', "Enterprise SONiC");
    commands += &format!(
        "qos map dscp-tc {NAME}
 dscp {} traffic-class {priority}
 dscp {} traffic-class {cnp_priority}
!
qos map tc-queue {NAME}
{}!
qos map tc-pg {NAME}
{}!
qos map pfc-priority-queue {NAME}
{}!
qos wred-policy {NAME}
 green minimum-threshold {ECN_MIN_KIB} maximum-threshold {ECN_MAX_KIB} drop-probability {ECN_PERCENT}
 ecn green
!
qos scheduler-policy {NAME}
 queue {cnp_priority}
  type strict
 queue {priority}
  type dwrr
  weight 50
",
        roce.dscp,
        roce.cnp_dscp,
        each(&|class| format!(" traffic-class {class} queue {class}\n")),
        each(&|class| format!(" traffic-class {class} priority-group {}\n", group(class))),
        each(&|priority| format!(" pfc-priority {priority} queue {priority}\n")),
    );

    let maps = ["dscp-tc", "tc-queue", "tc-pg", "pfc-priority-queue"];
    let mut of_port = maps.map(|kind| format!(" qos-map {kind} {NAME}\n")).concat();
    of_port += &format!(" queue {priority} wred-policy {NAME}\n scheduler-policy {NAME}\n");
    for lossless in priorities(policy.host.pfc) {
        of_port += &format!(" priority-flow-control priority {lossless}\n");
    }
    if switch.has_watchdog(policy) {
        for setting in ["action drop", "on detect-time 400", "restore-time 400"] {
            of_port += &format!(" priority-flow-control watchdog {setting}\n");
        }
    }
    commands + &switch.for_each_port(|port| format!("!\ninterface {port}\n{of_port}"))
}
