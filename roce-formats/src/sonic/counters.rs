//! The counters of COUNTERS_DB (sonic-swss e6b0c5b, orchagent/portsorch.cpp and pfcactionhandler.cpp).

use roce_model::{Metric, Values};

use super::database::Database;

/// Of the names for one counter, the first that a port has counts. `#` is the priority.
const OF_PORT: &[(Metric, &[&str])] = &[
    (Metric::RxBytes, &["SAI_PORT_STAT_IF_IN_OCTETS"]),
    (Metric::TxBytes, &["SAI_PORT_STAT_IF_OUT_OCTETS"]),
    (Metric::RxPackets, &["SAI_PORT_STAT_IF_IN_UCAST_PKTS"]),
    (Metric::TxPackets, &["SAI_PORT_STAT_IF_OUT_UCAST_PKTS"]),
    (Metric::RxPause, &["SAI_PORT_STAT_PFC_#_RX_PKTS"]),
    (Metric::TxPause, &["SAI_PORT_STAT_PFC_#_TX_PKTS"]),
    (
        Metric::RxPauseUs,
        &["SAI_PORT_STAT_PFC_#_RX_PAUSE_DURATION_US", "EST_PORT_STAT_PFC_#_RX_PAUSE_DURATION_US"],
    ),
    (
        Metric::CrcErrors,
        &[
            "SAI_PORT_STAT_DOT3_STATS_FCS_ERRORS",
            "SAI_PORT_STAT_ETHER_STATS_CRC_ALIGN_ERRORS",
            "SAI_PORT_STAT_IF_IN_ERRORS",
        ],
    ),
    // orchagent/port_rates.lua takes its bit error rates from these two.
    (Metric::FecErrors, &["SAI_PORT_STAT_IF_IN_FEC_NOT_CORRECTABLE_FRAMES"]),
    (Metric::FecCorrectedBits, &["SAI_PORT_STAT_IF_IN_FEC_CORRECTED_BITS"]),
    (Metric::RxDiscardsAll, &["SAI_PORT_STAT_IF_IN_DISCARDS"]),
];

/// A lossless class drops on the way in, when its headroom is used up, and not in its queue.
const OF_PRIORITY_GROUP: &[(Metric, &[&str])] =
    &[(Metric::RxDiscards, &["SAI_INGRESS_PRIORITY_GROUP_STAT_DROPPED_PACKETS"])];

const OF_QUEUE: &[(Metric, &[&str])] = &[
    (Metric::EcnMarked, &["SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS"]),
    (Metric::QueuePackets, &["SAI_QUEUE_STAT_PACKETS"]),
    (Metric::TxDiscards, &["SAI_QUEUE_STAT_DROPPED_PACKETS"]),
    (Metric::PauseStorms, &["PFC_WD_QUEUE_STATS_DEADLOCK_DETECTED"]),
    (Metric::QueuePeakBytes, &["SAI_QUEUE_STAT_SHARED_WATERMARK_BYTES"]),
];

/// A port's counters, and those of each of its queues and priority groups. Which of them are RoCE's,
/// another file tells.
pub struct PortAndQueues {
    own: Values,
    queues: [Values; 8],
    groups: [Values; 8],
}

impl PortAndQueues {
    pub fn of_roce(&self, queue: u8, group: u8) -> Values {
        let mut counters = self.own.clone();
        self.queues.get(usize::from(queue)).into_iter().for_each(|queue| counters.fill(queue));
        self.groups.get(usize::from(group)).into_iter().for_each(|group| counters.fill(group));
        counters
    }
}

/// Each port, with its pauses of `priority`.
pub fn of_ports(database: &Database, priority: u8) -> Vec<(String, PortAndQueues)> {
    let read = |key: String, table: &[(Metric, &[&str])]| {
        let mut counters = Values::default();
        for &(metric, fields) in table {
            let value = |field: &&str| {
                database.field(&key, &field.replace('#', &priority.to_string()))?.parse().ok()
            };
            counters.set(metric.for_priority(priority), fields.iter().find_map(value));
        }
        counters
    };
    let of_queue = |port: &str, number: usize| {
        let queue = database.field("COUNTERS_QUEUE_NAME_MAP", &format!("{port}:{number}"))?;
        let mut counters = read(format!("PERIODIC_WATERMARKS:{queue}"), OF_QUEUE);
        counters.fill(&read(format!("COUNTERS:{queue}"), OF_QUEUE));
        let status = database.field(&format!("COUNTERS:{queue}"), "PFC_WD_STATUS");
        counters.set(Metric::Stormed, status.map(|status| u64::from(status == "stormed")));
        Some(counters)
    };
    let of_group = |port: &str, number: usize| {
        let group = database.field("COUNTERS_PG_NAME_MAP", &format!("{port}:{number}"))?;
        Some(read(format!("COUNTERS:{group}"), OF_PRIORITY_GROUP))
    };
    let of_port = |(name, port): (&String, &String)| {
        let queues = std::array::from_fn(|number| of_queue(name, number).unwrap_or_default());
        let groups = std::array::from_fn(|number| of_group(name, number).unwrap_or_default());
        let own = read(format!("COUNTERS:{port}"), OF_PORT);
        (name.clone(), PortAndQueues { own, queues, groups })
    };
    database.row("COUNTERS_PORT_NAME_MAP").into_iter().flatten().map(of_port).collect()
}
