//! Arista EOS commands.

use roce_model::policy::{Lane, Policy};

use crate::switch::rendering::{
    DataPriority, ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, SwitchRequest, priorities,
};

/// The maps and a profile, and its use on each port.
pub fn eos(policy: &Policy, switch: &SwitchRequest<'_>) -> String {
    let roce = &policy.roce;
    let cnp_priority = roce.cnp_priority;
    let mut commands = SwitchRequest::notice('!', "Arista EOS");
    for Lane { dscp, priority } in policy.lanes() {
        commands += &format!("qos map dscp {dscp} to traffic-class {priority}\n");
    }
    commands += &format!("qos map dscp {} to traffic-class {cnp_priority}\n", roce.cnp_dscp);
    if switch.has_watchdog(policy) {
        commands += "priority-flow-control pause watchdog default timeout 0.4\n";
    }
    commands += &format!("!\nqos profile {NAME}\n   qos trust dscp\n");
    if policy.host.pfc != 0 {
        commands += "   priority-flow-control on\n";
    }
    for lossless in priorities(policy.host.pfc) {
        commands += &format!("   priority-flow-control priority {lossless} no-drop\n");
    }
    commands += &format!("   tx-queue {cnp_priority}\n      priority strict\n");
    for DataPriority { priority, percent, .. } in DataPriority::all(policy) {
        commands += &format!(
        "   tx-queue {priority}
      no priority
      bandwidth percent {percent}
      random-detect ecn minimum-threshold {ECN_MIN_KIB} kbytes maximum-threshold {ECN_MAX_KIB} kbytes max-mark-probability {ECN_PERCENT}
"
    );
    }
    commands
        + &switch.for_each_port(|port| format!("!\ninterface {port}\n   service-profile {NAME}\n"))
}
