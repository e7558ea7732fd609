//! Cisco NX-OS commands, for a Nexus 9000 with eight queues.

use roce_model::policy::Policy;

use crate::switch::rendering::{
    DataPriority, ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, SwitchRequest, priorities,
};

/// Strict levels are given out from the highest queue down.
const CNP_GROUP: u8 = 7;
/// For the whole switch, and again for each port (paregupt/nx-os ad8128f).
const WATCHDOG: &str = "priority-flow-control watch-dog-interval on";

/// The three policies, and their use on the system and on each port.
pub fn nxos(policy: &Policy, switch: &SwitchRequest<'_>) -> String {
    let data = DataPriority::all(policy);
    let is_free = |group: &u8| data.iter().all(|data| data.priority != *group);
    let cnp_group = (0..=CNP_GROUP).rev().find(is_free).unwrap_or(CNP_GROUP);
    let of_data = |data: &DataPriority| {
        (format!("{NAME}-DATA{}", data.ending), data.dscp_list(), data.priority)
    };
    let of_cnps = (format!("{NAME}-CNP"), policy.roce.cnp_dscp.to_string(), cnp_group);
    let mut commands = SwitchRequest::notice('!', "Cisco NX-OS");
    if switch.has_watchdog(policy) {
        commands += &format!("{WATCHDOG}\n");
    }
    let mut policy_map = format!("policy-map type qos {NAME}-IN\n");
    for (class, dscps, group) in data.iter().map(of_data).chain([of_cnps]) {
        commands += &format!("class-map type qos match-any {class}\n  match dscp {dscps}\n");
        policy_map += &format!("  class {class}\n    set qos-group {group}\n");
    }
    commands += &(policy_map + "  class class-default\n    set qos-group 0\n");
    commands += &network(policy);
    commands += &queues(&data, cnp_group);
    commands += &format!(
        "system qos
  service-policy type network-qos {NAME}-NETWORK
  service-policy type queuing output {NAME}-OUT
"
    );
    let mut of_port = format!("  service-policy type qos input {NAME}-IN\n");
    if policy.host.pfc != 0 {
        of_port += "  priority-flow-control mode on\n";
    }
    if switch.has_watchdog(policy) {
        of_port += &format!("  {WATCHDOG}\n");
    }
    commands + &switch.for_each_port(|port| format!("interface {port}\n{of_port}"))
}

/// How the names of a group's classes end.
fn ending(group: u8) -> String {
    if group == 0 { "-default".into() } else { group.to_string() }
}

fn network(policy: &Policy) -> String {
    let mut commands = format!("policy-map type network-qos {NAME}-NETWORK\n");
    for group in priorities(policy.host.pfc | 1).collect::<Vec<_>>().into_iter().rev() {
        commands += &format!("  class type network-qos c-8q-nq{}\n    mtu 9216\n", ending(group));
        if policy.host.pfc >> group & 1 != 0 {
            commands += &format!("    pause pfc-cos {group}\n");
        }
    }
    commands
}

fn queues(data: &[DataPriority], cnp_group: u8) -> String {
    let mut commands = format!("policy-map type queuing {NAME}-OUT\n");
    for group in (0..8).rev() {
        commands += &format!("  class type queuing c-out-8q-q{}\n", ending(group));
        if let Some(DataPriority { percent, .. }) = data.iter().find(|data| data.priority == group)
        {
            commands += &format!(
                "    bandwidth remaining percent {percent}
    random-detect minimum-threshold {ECN_MIN_KIB} kbytes maximum-threshold {ECN_MAX_KIB} kbytes drop-probability {ECN_PERCENT} weight 0 ecn
"
            );
        } else if group == cnp_group {
            commands += "    priority level 1\n";
        } else {
            let percent = if group == 0 { 50 } else { 0 };
            commands += &format!("    bandwidth remaining percent {percent}\n");
        }
    }
    commands
}
