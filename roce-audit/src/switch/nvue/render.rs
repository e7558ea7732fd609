//! Cumulus Linux's NVUE commands.

use roce_model::policy::{Lane, Policy, priority_list};

use crate::switch::rendering::{DataPriority, SwitchRequest};

/// The priorities that `roce` sets up by itself, for the DSCPs whose top three bits they are.
const STOCK: (u8, u8) = (3, 6);
/// The queues that it leaves empty.
const FREE_QUEUES: [u8; 5] = [4, 5, 2, 1, 7];
/// What it gives its own queue for data.
const STOCK_ECN: [&str; 3] = ["ecn enable", "min-threshold 150000", "max-threshold 1500000"];

/// `roce`, and whatever the policy needs beyond it. All but the watchdog hold for every port.
pub fn nvue(policy: &Policy, switch: &SwitchRequest<'_>) -> String {
    let roce = &policy.roce;
    let mode = if policy.host.pfc == 0 { "lossy" } else { "lossless" };
    let mut settings = vec![format!("roce mode {mode}")];
    let of_cnps = Lane { dscp: roce.cnp_dscp, priority: roce.cnp_priority };
    for Lane { dscp, priority } in policy.lanes().into_iter().chain([of_cnps]) {
        if dscp.default_priority() != priority {
            settings.push(format!("mapping default-global dscp {dscp} switch-priority {priority}"));
        }
    }
    if ![0, 1 << STOCK.0].contains(&policy.host.pfc) {
        let list = priority_list(policy.host.pfc);
        settings.push(format!("pfc default-global switch-priority {list}"));
    }
    // The policy's priorities go into the two queues that `roce` has made ready.
    let of_cnps = (roce.cnp_priority != roce.priority).then_some((roce.cnp_priority, STOCK.1));
    for (priority, queue) in [(roce.priority, STOCK.0)].into_iter().chain(of_cnps) {
        if priority != queue {
            let map = "egress-queue-mapping default-global";
            settings.push(format!("{map} switch-priority {priority} traffic-class {queue}"));
        }
    }
    settings.extend(further_queues(policy));

    let mut commands = SwitchRequest::notice('#', "Cumulus NVUE");
    commands.extend(settings.iter().map(|setting| format!("nv set qos {setting}\n")));
    if switch.has_watchdog(policy) {
        commands += &switch.for_each_port(|port| {
            format!("nv set interface {port} qos pfc-watchdog state enable\n")
        });
    }
    commands + "# Then: nv config apply\n"
}

/// A queue like the stock one for each priority of data after the first, whose bandwidth they share.
fn further_queues(policy: &Policy) -> Vec<String> {
    let all = DataPriority::all(policy);
    let [first, further @ ..] = &all[..] else { return Vec::new() };
    let scheduler = "egress-scheduler default-global traffic-class";
    let mut settings = Vec::new();
    if !further.is_empty() {
        settings.push(format!("{scheduler} {} bw-percent {}", STOCK.0, first.percent));
    }
    for (DataPriority { priority, percent, .. }, queue) in
        further.iter().zip(FREE_QUEUES.iter().cycle())
    {
        settings.extend([
            format!("egress-queue-mapping default-global switch-priority {priority} traffic-class {queue}"),
            format!("{scheduler} {queue} mode dwrr"),
            format!("{scheduler} {queue} bw-percent {percent}"),
        ]);
        let ecn = "congestion-control default-global traffic-class";
        settings.extend(STOCK_ECN.map(|setting| format!("{ecn} {queue} {setting}")));
    }
    settings
}
