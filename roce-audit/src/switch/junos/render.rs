//! Junos `set` commands, for a QFX.

use roce_model::policy::{Dscp, Policy};

use crate::switch::rendering::{DataPriority, NAME, SwitchRequest};

/// The first of these, the CNPs' queue and the curve are those of Juniper's validated design
/// (Juniper/jvd 005ab34). Further priorities take the queues that it leaves free first.
const DATA_QUEUES: [u8; 7] = [4, 5, 2, 1, 6, 7, 0];
const CNP_QUEUE: u8 = 3;

/// The classes, schedulers and PFC profile, and their use on each port.
pub fn junos(policy: &Policy, switch: &SwitchRequest<'_>) -> String {
    let cnp = format!("{NAME}-CNP");
    let classifier = format!("classifiers dscp {NAME}");
    let profile = format!("congestion-notification-profile {NAME}");
    let named =
        |(data, queue): (DataPriority, u8)| (format!("{NAME}-DATA{}", data.ending), data, queue);
    let queues = DATA_QUEUES.into_iter().cycle();
    let classes: Vec<_> = DataPriority::all(policy).into_iter().zip(queues).map(named).collect();
    let classify = |class: &str, dscp: Dscp| {
        let dscp = dscp.value();
        format!("{classifier} forwarding-class {class} loss-priority low code-points {dscp:06b}")
    };

    let mut statements = Vec::new();
    for (class, data, _) in &classes {
        statements.extend(data.dscps.iter().map(|dscp| classify(class, *dscp)));
    }
    if policy.roce.cnp_dscp != policy.roce.dscp {
        statements.push(classify(&cnp, policy.roce.cnp_dscp));
    }
    for (class, _, queue) in &classes {
        statements.push(format!("forwarding-classes class {class} queue-num {queue}"));
    }
    statements.extend([
        format!("forwarding-classes class {cnp} queue-num {CNP_QUEUE}"),
        format!("drop-profiles {NAME} interpolate fill-level [ 55 90 ]"),
        format!("drop-profiles {NAME} interpolate drop-probability [ 0 100 ]"),
    ]);
    for (class, data, _) in &classes {
        let settings = [
            format!("transmit-rate percent {}", data.percent),
            format!("drop-profile-map loss-priority any protocol any drop-profile {NAME}"),
            "explicit-congestion-notification".into(),
        ];
        statements.extend(settings.map(|setting| format!("schedulers {class} {setting}")));
    }
    statements.extend([
        format!("schedulers {cnp} transmit-rate percent 5"),
        format!("schedulers {cnp} priority strict-high"),
    ]);
    for class in classes.iter().map(|(class, ..)| class).chain([&cnp]) {
        statements
            .push(format!("scheduler-maps {NAME} forwarding-class {class} scheduler {class}"));
    }
    for (class, DataPriority { priority, dscps, .. }, queue) in &classes {
        if !policy.is_lossless(*priority) {
            continue;
        }
        statements.push(format!("forwarding-classes class {class} no-loss"));
        statements.push(format!("forwarding-classes class {class} pfc-priority {priority}"));
        for dscp in dscps {
            statements.push(format!("{profile} input dscp code-point {:06b} pfc", dscp.value()));
        }
        statements.push(format!(
            "{profile} output ieee-802.1 code-point {priority:03b} flow-control-queue {queue}"
        ));
    }
    let mut of_port = vec![format!("scheduler-map {NAME}"), format!("unit 0 {classifier}")];
    if policy.host.pfc != 0 {
        of_port.push(profile.clone());
    }
    if switch.has_watchdog(policy) {
        statements.push(format!("{profile} pfc-watchdog"));
    }
    for port in switch.ports {
        statements.extend(of_port.iter().map(|statement| format!("interfaces {port} {statement}")));
    }
    let commands = statements.iter().map(|statement| format!("set class-of-service {statement}\n"));
    SwitchRequest::notice('#', "Junos") + &commands.collect::<String>()
}
