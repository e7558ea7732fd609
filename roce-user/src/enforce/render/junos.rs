//! Junos `set` commands, for a QFX.

use roce_model::policy::Policy;

use super::{NAME, Switch};

/// The queues and the curve are those of Juniper's validated design (Juniper/jvd 005ab34).
const DATA_QUEUE: u8 = 4;
const CNP_QUEUE: u8 = 3;

/// The classes, schedulers and PFC profile, and their use on each port.
pub fn junos(policy: &Policy, switch: &Switch<'_>) -> String {
    let roce = &policy.roce;
    let dscp = roce.dscp.value();
    let cnp_dscp = roce.cnp_dscp.value();
    let priority = roce.priority;
    let data = format!("{NAME}-DATA");
    let cnp = format!("{NAME}-CNP");
    let classifier = format!("classifiers dscp {NAME}");
    let profile = format!("congestion-notification-profile {NAME}");
    let mut statements = vec![
        format!("{classifier} forwarding-class {data} loss-priority low code-points {dscp:06b}"),
        format!("{classifier} forwarding-class {cnp} loss-priority low code-points {cnp_dscp:06b}"),
        format!("forwarding-classes class {data} queue-num {DATA_QUEUE}"),
        format!("forwarding-classes class {cnp} queue-num {CNP_QUEUE}"),
        format!("drop-profiles {NAME} interpolate fill-level [ 55 90 ]"),
        format!("drop-profiles {NAME} interpolate drop-probability [ 0 100 ]"),
        format!("schedulers {data} transmit-rate percent 50"),
        format!(
            "schedulers {data} drop-profile-map loss-priority any protocol any drop-profile {NAME}"
        ),
        format!("schedulers {data} explicit-congestion-notification"),
        format!("schedulers {cnp} transmit-rate percent 5"),
        format!("schedulers {cnp} priority strict-high"),
        format!("scheduler-maps {NAME} forwarding-class {data} scheduler {data}"),
        format!("scheduler-maps {NAME} forwarding-class {cnp} scheduler {cnp}"),
    ];
    let mut of_port = vec![format!("scheduler-map {NAME}"), format!("unit 0 {classifier}")];
    if policy.host.pfc != 0 {
        statements.extend([
            format!("forwarding-classes class {data} no-loss"),
            format!("forwarding-classes class {data} pfc-priority {priority}"),
            format!("{profile} input dscp code-point {dscp:06b} pfc"),
            format!("{profile} output ieee-802.1 code-point {priority:03b} flow-control-queue {DATA_QUEUE}"),
        ]);
        of_port.push(profile.clone());
    }
    if switch.has_watchdog(policy) {
        statements.push(format!("{profile} pfc-watchdog"));
    }
    for port in switch.ports {
        statements.extend(of_port.iter().map(|statement| format!("interfaces {port} {statement}")));
    }
    let commands = statements.iter().map(|statement| format!("set class-of-service {statement}\n"));
    Switch::notice('#', "Junos") + &commands.collect::<String>()
}
