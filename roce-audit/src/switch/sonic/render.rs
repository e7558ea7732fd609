//! SONiC's tables. `config load` keeps a row's other fields, but a port has one map of each kind.

use roce_model::policy::{Dscp, Policy, priority_list};
use roce_model::text::some_of;
use serde_json::{Map, Value, json};

use crate::switch::rendering::{ECN_MAX_KIB, ECN_MIN_KIB, ECN_PERCENT, NAME, priorities};

/// Stock SONiC gives these DSCPs the classes and priorities of the same numbers, with PFC and
/// headroom (sonic-buildimage 086b03b, qos_config.j2 and buffers_config.j2).
const STOCK_LOSSLESS: [u8; 2] = [3, 4];
/// What `pfcwd start_default` gives a switch of 64 ports (sonic-utilities 003cfa7, pfcwd/main.py).
const WATCHDOG_MS: &str = "400";

/// Tables for `config load`. [`sonic_warnings`] says what they take away.
pub fn sonic(policy: &Policy, ports: &[String], watchdog: bool) -> String {
    let roce = &policy.roce;
    let data = policy.data_priorities();
    let group = |class: u8| {
        if policy.is_lossless(class) || data.contains(&class) { class } else { 0 }
    };
    let pfc = if policy.host.pfc == 0 { String::new() } else { priority_list(policy.host.pfc) };
    let maps = json!({
        "dscp_to_tc_map": NAME, "tc_to_queue_map": NAME, "tc_to_pg_map": NAME,
        "pfc_to_queue_map": NAME, "pfc_enable": pfc, "pfcwd_sw_enable": pfc,
    });
    let queues = |port: &String| {
        let of_data = json!({ "scheduler": "ROCEMARK_DATA", "wred_profile": NAME });
        let mut rows =
            vec![(format!("{port}|{}", roce.cnp_priority), json!({ "scheduler": "ROCEMARK_CNP" }))];
        rows.extend(data.iter().map(|queue| (format!("{port}|{queue}"), of_data.clone())));
        rows
    };
    let mut tables = json!({
        "DSCP_TO_TC_MAP": numbered(64, |dscp| class_of(policy, dscp)),
        "TC_TO_QUEUE_MAP": numbered(8, |class| class),
        "TC_TO_PRIORITY_GROUP_MAP": numbered(8, group),
        "MAP_PFC_PRIORITY_TO_QUEUE": numbered(8, |priority| priority),
        "WRED_PROFILE": { NAME: {
            "ecn": "ecn_all",
            "wred_green_enable": "true",
            "green_min_threshold": (ECN_MIN_KIB * 1024).to_string(),
            "green_max_threshold": (ECN_MAX_KIB * 1024).to_string(),
            "green_drop_probability": ECN_PERCENT.to_string(),
        } },
        "SCHEDULER": {
            "ROCEMARK_DATA": { "type": "DWRR", "weight": "50" },
            "ROCEMARK_CNP": { "type": "STRICT" },
        },
        "PORT_QOS_MAP": for_each(ports, &maps),
        "QUEUE": ports.iter().flat_map(queues).collect::<Map<_, Value>>(),
    });
    // This row starts it; `pfcwd_sw_enable` only chooses the queues. It is retried for ever on a
    // port with none (sonic-swss 00d6322, orchagent/pfcwdorch.cpp, `createEntry`).
    if watchdog && policy.host.pfc != 0 {
        let row = json!({
            "action": "drop", "detection_time": WATCHDOG_MS, "restoration_time": WATCHDOG_MS,
        });
        tables["PFC_WD"] = for_each(ports, &row);
    }
    format!("{tables:#}\n")
}

/// What loading the tables takes away from a switch, and what it leaves undone.
pub fn sonic_warnings(policy: &Policy, ports: &[String], watchdog: bool) -> Vec<String> {
    let mut warnings = vec![format!(
        "loading this replaces the DSCP, queue and priority group maps and the PFC priorities of \
         {}, for all traffic there, and the scheduling of queues {} and {}: keep a copy with \
         `config save FILE` first",
        some_of(ports, 4),
        some_of(policy.data_priorities(), 8),
        policy.roce.cnp_priority
    )];
    for stock in STOCK_LOSSLESS {
        let class = class_of(policy, stock);
        if !policy.is_lossless(class) {
            warnings.push(format!(
                "on a stock switch, DSCP {stock} goes from lossless to the lossy class {class}"
            ));
        }
        if !policy.is_lossless(stock) {
            warnings.push(format!("on a stock switch, PFC goes off for priority {stock}"));
        }
    }
    for priority in priorities(policy.host.pfc).filter(|at| !STOCK_LOSSLESS.contains(at)) {
        warnings.push(format!(
            "stock buffers are lossless for priorities 3 and 4 only: give {priority} headroom in \
             BUFFER_PG, and a lossless profile in BUFFER_QUEUE"
        ));
    }
    warnings.extend(watchdog_warning(policy, watchdog));
    warnings
}

fn watchdog_warning(policy: &Policy, watchdog: bool) -> Option<String> {
    match (policy.host.pfc != 0, watchdog) {
        (true, true) => Some(format!(
            "the PFC_WD rows replace those ports' own: a queue that is paused for {WATCHDOG_MS} ms \
             drops its packets. Run `pfcwd stop` for them first"
        )),
        (true, false) => Some(
            "this starts no PFC watchdog, which --watchdog does; restart one that is running, so \
             that it watches the new priorities"
                .into(),
        ),
        (false, true) => Some("the policy has no PFC, so --watchdog has nothing to watch".into()),
        (false, false) => None,
    }
}

/// Other traffic takes its DSCP's top three bits, but stays out of the lossless classes.
fn class_of(policy: &Policy, dscp: u8) -> u8 {
    let roce = &policy.roce;
    if let Some(lane) = policy.lane_of(Dscp::from_bits(dscp)) {
        lane.priority
    } else if dscp == roce.cnp_dscp.value() {
        roce.cnp_priority
    } else if policy.is_lossless(dscp >> 3) {
        0
    } else {
        dscp >> 3
    }
}

/// A table with one map, from each number below `len`.
fn numbered(len: u8, value: impl Fn(u8) -> u8) -> Value {
    let entries = (0..len).map(|key| (key.to_string(), value(key).to_string().into()));
    json!({ NAME: entries.collect::<Map<_, _>>() })
}

fn for_each(ports: &[String], row: &Value) -> Value {
    Value::Object(ports.iter().map(|port| (port.clone(), row.clone())).collect())
}
