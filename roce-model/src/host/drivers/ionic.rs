//! AMD's Pollara.

use super::{CongestionControl, CounterSets, Datagrams, Driver, FlowLabels, Table};
use crate::Metric::*;

pub const DRIVER: Driver = Driver {
    names: &["ionic"],
    provider: Some(("ionic", 1)),
    congestion_control: CongestionControl::OwnTool,
    // AMD's guide UG1801, `dscp-to-purpose`.
    replaces_class: true,
    // Linux 6.12, ionic_ethtool.c: `ionic_get_pauseparam` says "on" for either kind of pause, and
    // `ionic_set_pauseparam` always chooses link pause. It has no dcbnl.
    own_tool: Some("nicctl, from AMD"),
    // Linux 6.18, ionic_controlpath.c, `ionic_query_qp_cmd`.
    lists_psns: true,
    // The same, ionic_hw_stats.c. The firmware says which counters a set has.
    counter_sets: Some(CounterSets {
        optional: &[],
        sign_of_ecn: None,
        never_filled: &[],
        watched: &[
            "rx_rdma_ecn_pkts",
            "tx_rdma_cnp_pkts",
            "rx_rdma_cnp_pkts",
            "rx_rdma_ucast_pkts",
            "tx_rdma_ucast_pkts",
        ],
        counts_marks_apart: false,
        writes_received: None,
    }),
    // The same, ionic_controlpath.c: `ionic_create_ah_cmd` and `IONIC_ROCE_UDP_SPORT`.
    datagrams: Datagrams::OnePort { clears_ecn: true },
    // The same, `ionic_modify_qp_cmd`.
    flow_labels: FlowLabels::Choose,
    ..Driver::OTHER
};

/// The firmware names these. They are as `rdma statistic` printed them on a real node.
pub const DEVICE: Table = &[
    (RxBytes, &["rx_rdma_ucast_bytes"]),
    (TxBytes, &["tx_rdma_ucast_bytes"]),
    (RxPackets, &["rx_rdma_ucast_pkts"]),
    (TxPackets, &["tx_rdma_ucast_pkts"]),
    (CeReceived, &["rx_rdma_ecn_pkts"]),
    (CnpSent, &["tx_rdma_cnp_pkts"]),
    (CnpHandled, &["rx_rdma_cnp_pkts"]),
    (OutOfSequence, &["resp_rx_outouf_seq"]),
    // The same counter, in drivers that have corrected the misspelt name above.
    (OutOfSequence, &["resp_rx_outof_seq"]),
    (NakReceived, &["req_rx_pkt_seq_err"]),
    (ImpliedNaks, &["req_rx_impl_nak_seq_err"]),
    (AckTimeouts, &["tx_rdma_ack_timeout"]),
    (RnrNakReceived, &["req_rx_rnr_retry_err"]),
    (OutOfBuffer, &["resp_rx_outof_buf"]),
    (DuplicateRequests, &["resp_rx_dup_request"]),
    (RetriesExceeded, &["req_tx_retry_excd_err"]),
    (AccessErrors, &["req_rx_rmt_acc_err", "resp_tx_rmt_acc_err"]),
    (CompletionErrors, &["req_rx_cqe_err", "resp_rx_cqe_err"]),
    (FlushErrors, &["req_rx_cqe_flush", "resp_rx_cqe_flush"]),
];

/// Linux 6.12, drivers/net/ethernet/pensando/ionic/ionic_stats.c. Later drivers have corrected bits,
/// but give them to `ethtool -I --show-fec` and not among these.
pub const NETDEV: Table = &[
    (RxPauseUs, &["rx_pripause_#_1us_count"]),
    (TxPauseUs, &["tx_pripause_#_1us_count"]),
    (RxLinkPause, &["frames_rx_pause"]),
    (TxLinkPause, &["frames_tx_pause"]),
    (CrcErrors, &["frames_rx_bad_fcs"]),
];
