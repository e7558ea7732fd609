//! yuuki/rdma_exporter 0.7.1: internal/collector/collector.go and netdev.go.

use roce_model::Metric::{self, *};
use roce_model::Split;
use roce_model::host::vocabulary::Holder;

use super::super::series::TimeSeries;
use super::counter_names::{Named, counters};
use super::{Counter, Exporter, PortKind, Speed};

pub const PREFIX: &str = "rdma_";
pub const INFO: &str = "rdma_port_info";
pub const SPEED_LABELS: &str = "link_speed, state";
/// Its label `netdev` names the interface in versions whose [`INFO`] does not.
const PAUSES: &str = "rdma_roce_pfc_pause_frames_total";
const RX: &str = "direction=\"rx\"";
const TX: &str = "direction=\"tx\"";

/// What it takes from ethtool, with a label to select. Times are in microseconds.
const OF_NETDEVS: [(Metric, &str, &str); 16] = [
    (RxPause, PAUSES, RX),
    (TxPause, PAUSES, TX),
    (RxPauseUs, "rdma_roce_pfc_pause_duration_total", RX),
    (TxPauseUs, "rdma_roce_pfc_pause_duration_total", TX),
    (RxLinkPause, "rdma_netdev_global_pause_frames_total", RX),
    (TxLinkPause, "rdma_netdev_global_pause_frames_total", TX),
    (RxLinkPauseUs, "rdma_netdev_global_pause_duration_total", RX),
    (TxLinkPauseUs, "rdma_netdev_global_pause_duration_total", TX),
    (PauseStorms, "rdma_netdev_pause_storm_events_total", "severity=\"error\""),
    (RxDiscards, "rdma_netdev_prio_discards_total", ""),
    (RxDiscards, "rdma_netdev_prio_buf_discard_total", ""),
    (RxDiscardsAll, "rdma_netdev_rx_discards_phy_total", ""),
    (CrcErrors, "rdma_phy_rx_crc_errors_total", ""),
    (SymbolErrors, "rdma_phy_rx_pcs_symbol_err_total", ""),
    (FecCorrectedBits, "rdma_phy_rx_corrected_bits_total", ""),
    (LinkDowns, "rdma_phy_link_down_events_total", ""),
];

/// It writes names in lower case, and irdma's are not.
const MIXED_CASE: [&str; 12] = [
    "ip4InOctets",
    "ip6InOctets",
    "ip4OutOctets",
    "ip6OutOctets",
    "ip4InPkts",
    "ip6InPkts",
    "ip4OutPkts",
    "ip6OutPkts",
    "RxECNMrkd",
    "cnpSent",
    "cnpHandled",
    "cnpIgnored",
];

/// `names` are those that the server has.
pub fn exporter(names: &[String], priority: u8) -> Exporter {
    let present = OF_NETDEVS.iter().filter(|(_, name, _)| names.iter().any(|it| it == name));
    let of_netdevs = present.map(|&(metric, name, label)| {
        let selector = match metric.split() {
            Split::Priority => format!("{name}{{priority=\"{priority}\",{label}}}"),
            _ => format!("{name}{{{label}}}"),
        };
        Counter::new(metric, selector, 1.0)
    });
    let named = names.iter().filter_map(|exported| {
        let own = exported.strip_prefix(PREFIX)?.strip_suffix("_total")?;
        let counter = match own.strip_prefix("optional_") {
            Some(rest) => format!("rdma_{rest}"),
            None => {
                MIXED_CASE.into_iter().find(|it| it.eq_ignore_ascii_case(own)).unwrap_or(own).into()
            }
        };
        Some(Named { exported, counter })
    });
    let all = of_netdevs.chain(counters(Holder::Device, named.collect(), priority)).collect();
    let exporter = Exporter::of_hosts(PortKind::Rdma, all, Speed::InLabels);
    let info = vec![INFO.into(), format!("{PAUSES}{{priority=\"{priority}\"}}")];
    Exporter { info, roll_call: exporter.selectors_of(&[RxBytes, TxBytes]), ..exporter }
}

/// In Mb/s, by the labels of a series of [`INFO`]. A speed reads "400 Gb/sec (4X NDR)".
pub fn speed(series: &TimeSeries) -> Option<f64> {
    if matches!(series.label("state"), "DOWN" | "INIT" | "ARMED") {
        return Some(0.0);
    }
    let (gigabits, _) = series.label("link_speed").split_once(" Gb/sec")?;
    Some(1e3 * gigabits.parse::<f64>().ok()?)
}
