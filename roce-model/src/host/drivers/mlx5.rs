//! NVIDIA's ConnectX and BlueField. OFED's driver has the same names.

use super::{CounterSets, Datagrams, Driver, FlowLabels, Table};
use crate::Metric::*;

pub const DRIVER: Driver = Driver {
    names: &["mlx5"],
    provider: Some(("mlx5", 1)),
    // Linux 6.12, drivers/infiniband/hw/mlx5/cong.c, and OFED 25.10, mlx5/core/en_ecn.c.
    parameters: &[
        "rp_clamp_tgt_rate",
        "rp_clamp_tgt_rate_ati",
        "rp_time_reset",
        "rp_byte_reset",
        "rp_threshold",
        "rp_ai_rate",
        "rp_max_rate",
        "rp_hai_rate",
        "rp_min_dec_fac",
        "rp_min_rate",
        "rp_rate_to_set_on_first_cnp",
        "rp_dce_tcp_g",
        "rp_dce_tcp_rtt",
        "rp_rate_reduce_monitor_period",
        "rp_initial_alpha_value",
        "rp_gd",
        "np_min_time_between_cnps",
        "clamp_tgt_rate",
        "clamp_tgt_rate_after_time_inc",
        "rpg_time_reset",
        "rpg_byte_reset",
        "rpg_threshold",
        "rpg_ai_rate",
        "rpg_max_rate",
        "rpg_hai_rate",
        "rpg_min_dec_fac",
        "rpg_min_rate",
        "rate_to_set_on_first_cnp",
        "dce_tcp_g",
        "dce_tcp_rtt",
        "rate_reduce_monitor_period",
        "initial_alpha_value",
        "rpg_gd",
        "min_time_between_cnps",
    ],
    // Linux 6.12, mlx5/core/en_dcbnl.c, `mlx5e_dcbnl_ieee_getpfc`.
    has_cable_length: true,
    // Linux 6.12, mlx5/qp.c, `query_qp_attr`.
    lists_psns: true,
    counter_sets: Some(CounterSets {
        // Linux 6.15, mlx5/fs.c, `mlx5r_fs_bind_op_fc`.
        optional: &[
            "cc_rx_ce_pkts",
            "cc_rx_cnp_pkts",
            "cc_tx_cnp_pkts",
            "rdma_rx_packets",
            "rdma_rx_bytes",
            "rdma_tx_packets",
            "rdma_tx_bytes",
        ],
        // It came in the same series of patches as that function.
        sign_of_ecn: Some("rdma_rx_packets"),
        // Linux 5.15 and 6.12, mlx5/counters.c: `mlx5_ib_counter_alloc_stats` gives a set all of the
        // port's names, and `mlx5_ib_counter_update_stats` fills only the queue counters.
        never_filled: &[
            "np_ecn_marked_roce_packets",
            "np_cnp_sent",
            "rp_cnp_handled",
            "rp_cnp_ignored",
            "rx_icrc_encapsulated",
        ],
        watched: &[
            "np_ecn_marked_roce_packets",
            "np_cnp_sent",
            "rp_cnp_handled",
            "roce_slow_restart_cnps",
        ],
        // Linux 6.15, mlx5/fs.c, `add_op_fc_rules`: theirs come first, and end the look-up.
        counts_marks_apart: true,
        // Linux 6.12, mlx5/counters.c, `basic_q_cnts`.
        writes_received: Some("rx_write_requests"),
    }),
    // Linux 6.12, mlx5/fs.c, `create_sniffer_rule`. bnxt_re, irdma and hns have no such rule.
    has_sniffer: true,
    // rdma-core 44, providers/mlx5/verbs.c, `mlx5_create_ah`.
    datagrams: Datagrams::ByFlowLabel,
    // Linux 6.12, mlx5/qp.c, `mlx5_set_path_udp_sport`.
    flow_labels: FlowLabels::Choose,
    ..Driver::OTHER
};

/// Linux 6.12, drivers/infiniband/hw/mlx5/counters.c.
pub const DEVICE: Table = &[
    (CeReceived, &["np_ecn_marked_roce_packets"]),
    (CnpSent, &["np_cnp_sent"]),
    (CnpHandled, &["rp_cnp_handled"]),
    (CnpIgnored, &["rp_cnp_ignored"]),
    (CnpSlowRestart, &["roce_slow_restart_cnps"]),
    (OutOfSequence, &["out_of_sequence"]),
    (NakReceived, &["packet_seq_err"]),
    (ImpliedNaks, &["implied_nak_seq_err"]),
    (AckTimeouts, &["local_ack_timeout_err"]),
    (AdaptiveRetransmits, &["roce_adp_retrans"]),
    (RnrNakReceived, &["rnr_nak_retry_err"]),
    (OutOfBuffer, &["out_of_buffer"]),
    (DuplicateRequests, &["duplicate_request"]),
    (RetriesExceeded, &["req_transport_retries_exceeded"]),
    (RnrRetriesExceeded, &["req_rnr_retries_exceeded"]),
    (AccessErrors, &["req_remote_access_errors", "resp_remote_access_errors"]),
    (CompletionErrors, &["req_cqe_error", "resp_cqe_error"]),
    (FlushErrors, &["req_cqe_flush_error", "resp_cqe_flush_error"]),
    (IcrcErrors, &["rx_icrc_encapsulated"]),
];

/// Those that count only once they are enabled. Linux 6.12 lacks the last four.
pub const OPTIONAL: Table = &[
    (CeReceived, &["cc_rx_ce_pkts"]),
    (CnpSent, &["cc_tx_cnp_pkts"]),
    (CnpHandled, &["cc_rx_cnp_pkts"]),
    (RxBytes, &["rdma_rx_bytes"]),
    (TxBytes, &["rdma_tx_bytes"]),
    (RxPackets, &["rdma_rx_packets"]),
    (TxPackets, &["rdma_tx_packets"]),
];

/// Linux 6.12, drivers/net/ethernet/mellanox/mlx5/core/en_stats.c.
pub const NETDEV: Table = &[
    (RxPause, &["rx_prio#_pause"]),
    (TxPause, &["tx_prio#_pause"]),
    (RxPauseUs, &["rx_prio#_pause_duration"]),
    (TxPauseUs, &["tx_prio#_pause_duration"]),
    (RxLinkPause, &["rx_global_pause"]),
    (TxLinkPause, &["tx_global_pause"]),
    (RxLinkPauseUs, &["rx_global_pause_duration"]),
    (TxLinkPauseUs, &["tx_global_pause_duration"]),
    (PauseStorms, &["tx_pause_storm_error_events"]),
    (RxDiscards, &["rx_prio#_discards"]),
    (RxDiscards, &["rx_prio#_buf_discard"]),
    (RxDiscardsAll, &["rx_discards_phy"]),
    (TxDiscards, &["tx_discards_phy"]),
    (RxPriorityBytes, &["rx_prio#_bytes"]),
    (TxPriorityBytes, &["tx_prio#_bytes"]),
    (MemberTxBytes, &["tx_bytes_phy"]),
    (MemberTxBytes, &["tx_vport_rdma_unicast_bytes"]),
    (CrcErrors, &["rx_crc_errors_phy"]),
    (SymbolErrors, &["rx_pcs_symbol_err_phy"]),
    (SymbolErrors, &["rx_symbol_err_phy"]),
    // The same file, `pport_phy_statistical_stats_desc`.
    (FecCorrectedBits, &["rx_corrected_bits_phy"]),
    (LinkDowns, &["link_down_events_phy"]),
];
