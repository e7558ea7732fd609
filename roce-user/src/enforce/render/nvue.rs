//! Cumulus Linux's NVUE commands.

use roce_model::policy::{Policy, priority_list};

use super::Switch;

/// The priorities that `roce` sets up by itself, for the DSCPs whose top three bits they are.
const STOCK: (u8, u8) = (3, 6);

/// `roce`, and whatever the policy needs beyond it. All but the watchdog hold for every port.
pub fn nvue(policy: &Policy, switch: &Switch<'_>) -> String {
    let roce = &policy.roce;
    let mode = if policy.host.pfc == 0 { "lossy" } else { "lossless" };
    let mut settings = vec![format!("roce mode {mode}")];
    let classes = [(roce.dscp, roce.priority), (roce.cnp_dscp, roce.cnp_priority)];
    for (dscp, priority) in classes {
        if dscp.default_priority() != priority {
            settings.push(format!("mapping default-global dscp {dscp} switch-priority {priority}"));
        }
    }
    if ![0, 1 << STOCK.0].contains(&policy.host.pfc) {
        let list = priority_list(policy.host.pfc);
        settings.push(format!("pfc default-global switch-priority {list}"));
    }
    // The policy's priorities go into the two queues that `roce` has made ready.
    for (priority, queue) in [(roce.priority, STOCK.0), (roce.cnp_priority, STOCK.1)] {
        if priority != queue {
            let map = "egress-queue-mapping default-global";
            settings.push(format!("{map} switch-priority {priority} traffic-class {queue}"));
        }
    }

    let mut commands = Switch::notice('#', "Cumulus NVUE");
    commands.extend(settings.iter().map(|setting| format!("nv set qos {setting}\n")));
    if switch.has_watchdog(policy) {
        commands += &switch.for_each_port(|port| {
            format!("nv set interface {port} qos pfc-watchdog state enable\n")
        });
    }
    commands + "# Then: nv config apply\n"
}
