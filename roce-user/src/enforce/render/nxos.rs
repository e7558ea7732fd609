//! Cisco NX-OS commands, for a Nexus 9000 with eight queues.

use roce_model::policy::Policy;

use super::{ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, Switch, priorities};

/// Strict levels are given out from the highest queue down.
const CNP_GROUP: u8 = 7;

/// The three policies, and their use on the system and on each port.
pub fn nxos(policy: &Policy, switch: &Switch<'_>) -> String {
    let roce = &policy.roce;
    let cnp_group = if roce.priority == CNP_GROUP { CNP_GROUP - 1 } else { CNP_GROUP };
    let mut commands = Switch::notice('!', "Cisco NX-OS");
    commands += &format!(
        "class-map type qos match-any {NAME}-DATA
  match dscp {}
class-map type qos match-any {NAME}-CNP
  match dscp {}
policy-map type qos {NAME}-IN
  class {NAME}-DATA
    set qos-group {}
  class {NAME}-CNP
    set qos-group {cnp_group}
  class class-default
    set qos-group 0
",
        roce.dscp, roce.cnp_dscp, roce.priority
    );
    commands += &network(policy);
    commands += &queues(roce.priority, cnp_group);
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
        of_port += "  priority-flow-control watch-dog-interval on\n";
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

fn queues(data_group: u8, cnp_group: u8) -> String {
    let mut commands = format!("policy-map type queuing {NAME}-OUT\n");
    for group in (0..8).rev() {
        commands += &format!("  class type queuing c-out-8q-q{}\n", ending(group));
        if group == data_group {
            commands += &format!(
                "    bandwidth remaining percent 50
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
