//! Dell OS10 commands.

use std::collections::BTreeSet;

use roce_model::policy::Policy;
use roce_model::text::printable;

use crate::switch::rendering::{
    DataPriority, ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, SwitchRequest, priorities,
};

/// The maps and policies, and their use on each of `ports`.
pub fn os10(policy: &Policy, ports: &[String]) -> String {
    let mut commands = SwitchRequest::notice('!', "Dell OS10");
    commands += &classification(policy);
    if policy.host.pfc != 0 {
        commands += &pfc(policy);
    }
    commands += &queues(policy);
    commands.extend(ports.iter().map(|port| interface(policy, port)));
    commands
}

fn classification(policy: &Policy) -> String {
    let roce = &policy.roce;
    let groups: BTreeSet<u8> = priorities(policy.host.pfc)
        .chain(policy.data_priorities())
        .chain([roce.cnp_priority])
        .collect();
    let queues: String = groups.iter().map(|at| format!(" queue {at} qos-group {at}\n")).collect();
    let group =
        |data: &DataPriority| format!(" qos-group {} dscp {}\n", data.priority, data.dscp_list());
    let of_data: String = DataPriority::all(policy).iter().map(group).collect();
    format!(
        "trust dscp-map {NAME}
{of_data} qos-group {} dscp {}
!
qos-map traffic-class {NAME}
{queues}",
        roce.cnp_priority, roce.cnp_dscp
    )
}

/// A class for each lossless priority.
fn pfc(policy: &Policy) -> String {
    let mut class_maps = String::new();
    let mut policy_map = format!("!\npolicy-map type network-qos {NAME}-PFC\n");
    for priority in priorities(policy.host.pfc) {
        let class = if priority == policy.roce.priority {
            format!("{NAME}-PFC")
        } else {
            format!("{NAME}-PFC-{priority}")
        };
        class_maps +=
            &format!("!\nclass-map type network-qos {class}\n match qos-group {priority}\n");
        policy_map += &format!(" class {class}\n  pause\n  pfc-cos {priority}\n");
    }
    class_maps + &policy_map
}

/// In a queuing class, the word after `random-detect` names a WRED profile, and only the profile
/// can ask for ECN (Dell's OS10 guide for the MX9116n, page 1245). Its thresholds are in KB.
fn queues(policy: &Policy) -> String {
    let mut class_maps = String::new();
    let mut classes = String::new();
    for DataPriority { priority, ending, percent, .. } in DataPriority::all(policy) {
        let class = format!("{NAME}-DATA{ending}");
        class_maps += &format!("class-map type queuing {class}\n match queue {priority}\n!\n");
        classes +=
            &format!(" class {class}\n  bandwidth percent {percent}\n  random-detect {NAME}\n");
    }
    format!(
        "!
wred {NAME}
 random-detect color green minimum-threshold {ECN_MIN_KIB} maximum-threshold {ECN_MAX_KIB} drop-probability {ECN_PERCENT}
 random-detect ecn
!
{class_maps}class-map type queuing {NAME}-CNP
 match queue {}
!
policy-map type queuing {NAME}-QUEUES
{classes} class {NAME}-CNP
  priority
",
        policy.roce.cnp_priority
    )
}

fn interface(policy: &Policy, port: &str) -> String {
    let has_pfc = policy.host.pfc != 0;
    let mut commands = format!("!\ninterface {}\n", printable(port));
    // Without PFC to take its place, link pause is left as it is.
    if has_pfc {
        commands += " flowcontrol receive off\n flowcontrol transmit off\n";
    }
    commands += &format!(" trust-map dscp {NAME}\n qos-map traffic-class {NAME}\n");
    commands += &format!(" service-policy output type queuing {NAME}-QUEUES\n");
    if has_pfc {
        commands += &format!(" service-policy input type network-qos {NAME}-PFC\n");
        commands += " priority-flow-control mode on\n";
    }
    commands + " ets mode on\n"
}
