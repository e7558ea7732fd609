//! Switch configuration. The ECN thresholds are a starting point for 100 to 400 Gb/s.

use serde_json::{Map, Value, json};

use crate::policy::{Policy, priority_list};

const NAME: &str = "ROCEMARK";

/// Tables to merge with `config load`.
pub fn sonic(policy: &Policy, ports: &[String]) -> String {
    let roce = &policy.roce;
    let table = |len: u8, value: &dyn Fn(u8) -> u8| {
        let entries = (0..len).map(|key| (key.to_string(), value(key).to_string().into()));
        json!({ NAME: entries.collect::<Map<_, _>>() })
    };
    let class = |dscp: u8| match dscp {
        _ if dscp == roce.dscp.value() => roce.priority,
        _ if dscp == roce.cnp_dscp.value() => roce.cnp_priority,
        _ => Some(dscp >> 3).filter(|class| policy.host.pfc >> class & 1 == 0).unwrap_or(0),
    };
    let group = |class: u8| {
        if policy.host.pfc >> class & 1 != 0 || class == roce.priority { class } else { 0 }
    };
    let pfc = if policy.host.pfc == 0 { String::new() } else { priority_list(policy.host.pfc) };
    let maps = json!({
        "dscp_to_tc_map": NAME, "tc_to_queue_map": NAME, "tc_to_pg_map": NAME,
        "pfc_to_queue_map": NAME, "pfc_enable": pfc, "pfcwd_sw_enable": pfc,
    });
    let queues = |port: &String| {
        [
            (format!("{port}|{}", roce.cnp_priority), json!({ "scheduler": "ROCEMARK_CNP" })),
            (
                format!("{port}|{}", roce.priority),
                json!({ "scheduler": "ROCEMARK_DATA", "wred_profile": NAME }),
            ),
        ]
    };
    let tables = json!({
        "DSCP_TO_TC_MAP": table(64, &class),
        "TC_TO_QUEUE_MAP": table(8, &|class| class),
        "TC_TO_PRIORITY_GROUP_MAP": table(8, &group),
        "MAP_PFC_PRIORITY_TO_QUEUE": table(8, &|priority| priority),
        "WRED_PROFILE": { NAME: {
            "ecn": "ecn_all", "wred_green_enable": "true", "green_min_threshold": "262144",
            "green_max_threshold": "2097152", "green_drop_probability": "5",
        } },
        "SCHEDULER": {
            "ROCEMARK_DATA": { "type": "DWRR", "weight": "50" },
            "ROCEMARK_CNP": { "type": "STRICT" },
        },
        "PORT_QOS_MAP": Map::from_iter(ports.iter().map(|port| (port.clone(), maps.clone()))),
        "QUEUE": ports.iter().flat_map(queues).collect::<Map<_, Value>>(),
    });
    format!("{tables:#}\n")
}

pub fn os10(policy: &Policy, ports: &[String]) -> String {
    let roce = &policy.roce;
    let (dscp, data, cnp_dscp, cnp) = (roce.dscp, roce.priority, roce.cnp_dscp, roce.cnp_priority);
    let port = |port: &String| {
        format!(
            "!
interface {}
 flowcontrol receive off
 flowcontrol transmit off
 trust-map dscp {NAME}
 qos-map traffic-class {NAME}
 service-policy input type network-qos {NAME}-PFC
 service-policy output type queuing {NAME}-QUEUES
 priority-flow-control mode on
 ets mode on
",
            crate::text::printable(port)
        )
    };
    format!(
        "! Dell OS10. NOT VERIFIED on a switch: compare it with your release's manual first.
trust dscp-map {NAME}
 qos-group {data} dscp {dscp}
 qos-group {cnp} dscp {cnp_dscp}
!
qos-map traffic-class {NAME}
 queue {data} qos-group {data}
 queue {cnp} qos-group {cnp}
!
class-map type network-qos {NAME}-PFC
 match qos-group {data}
!
policy-map type network-qos {NAME}-PFC
 class {NAME}-PFC
  pause
  pfc-cos {data}
!
class-map type queuing {NAME}-DATA
 match queue {data}
!
class-map type queuing {NAME}-CNP
 match queue {cnp}
!
policy-map type queuing {NAME}-QUEUES
 class {NAME}-DATA
  bandwidth percent 50
  random-detect ecn
 class {NAME}-CNP
  priority
{}",
        ports.iter().map(port).collect::<String>()
    )
}
