//! Commands for the CLI of Enterprise SONiC.

use anyhow::{Result, bail};
use roce_model::policy::{Lane, Policy};

use super::LOSSLESS;
use crate::switch::rendering::{
    DataPriority, ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, SwitchRequest, priorities,
};

/// Where AMD's RoCE guide puts the lossy classes (ROCm/gpu-cluster-networking 1156b4e).
const LOSSY_GROUP: u8 = 7;

/// Without it every buffer is lossy. It comes first, as in Dell's own tests
/// (ansible-collections/dellemc.enterprise_sonic 9851e68).
const BUFFERS: &str = "! Enter the next line alone: it saves the configuration and reboots the switch. Leave it out if
! the switch has it or `roce enable`.
buffer init lossless
!
";

/// The buffers, maps and policies, and their use on each port.
pub fn enterprise_sonic(policy: &Policy, switch: &SwitchRequest<'_>) -> Result<String> {
    if let Some(priority) = priorities(policy.host.pfc).find(|at| !LOSSLESS.contains(at)) {
        bail!(
            "Enterprise SONiC has lossless buffers for priorities 3 and 4 only, and the policy has \
             PFC on {priority}: change priority in [roce], or pfc in [host]"
        );
    }
    let roce = &policy.roce;
    let data = policy.data_priorities();
    let cnp_priority = roce.cnp_priority;
    let each = |line: &dyn Fn(u8) -> String| (0..8).map(line).collect::<String>();
    let group = |class: u8| {
        if policy.is_lossless(class) || data.contains(&class) { class } else { LOSSY_GROUP }
    };
    let class = |Lane { dscp, priority }| format!(" dscp {dscp} traffic-class {priority}\n");
    let mut commands = SwitchRequest::notice('!', "Enterprise SONiC");
    if policy.host.pfc != 0 {
        log::warn!("`buffer init lossless` reboots a switch that does not have it yet");
        commands += BUFFERS;
    }
    commands += &format!(
        "qos map dscp-tc {NAME}
{} dscp {} traffic-class {cnp_priority}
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
",
        policy.lanes().into_iter().map(class).collect::<String>(),
        roce.cnp_dscp,
        each(&|class| format!(" traffic-class {class} queue {class}\n")),
        each(&|class| format!(" traffic-class {class} priority-group {}\n", group(class))),
        each(&|priority| format!(" pfc-priority {priority} queue {priority}\n")),
    );

    let maps = ["dscp-tc", "tc-queue", "tc-pg", "pfc-priority-queue"];
    let mut of_port = maps.map(|kind| format!(" qos-map {kind} {NAME}\n")).concat();
    for DataPriority { priority, percent, .. } in DataPriority::all(policy) {
        commands += &format!(" queue {priority}\n  type dwrr\n  weight {percent}\n");
        of_port += &format!(" queue {priority} wred-policy {NAME}\n");
    }
    of_port += &format!(" scheduler-policy {NAME}\n");
    for lossless in priorities(policy.host.pfc) {
        of_port += &format!(" priority-flow-control priority {lossless}\n");
    }
    if switch.has_watchdog(policy) {
        for setting in ["action drop", "on detect-time 400", "restore-time 400"] {
            of_port += &format!(" priority-flow-control watchdog {setting}\n");
        }
    }
    Ok(commands + &switch.for_each_port(|port| format!("!\ninterface {port}\n{of_port}")))
}
