//! Broadcom's NetXtreme. Broadcom's own driver also uses many of mlx5's names.

use std::time::Duration;

use super::{CongestionControl, Driver, FlowLabels, Stage, Table};
use crate::Metric::*;
use crate::host::Linux;

pub const DRIVER: Driver = Driver {
    names: &["bnxt"],
    provider: Some(("bnxt_re", 1)),
    // Linux 6.12, bnxt_dcb.c: `bnxt_hwrm_queue_pfc_cfg` refuses PFC until ETS has been set.
    order: &[Stage::FirstEts, Stage::Classification, Stage::FlowControl],
    congestion_control: CongestionControl::Bnxt,
    // Broadcom's driver 233, bnxt_re/configfs.c.
    parameters: &[
        "cc_mode",
        "g",
        "init_cr",
        "init_tr",
        "inact_th",
        "rtt",
        "tcp_cp",
        "ecn_marking",
        "min_time_bet_cnp",
        "init_cp",
        "tr_update_mode",
        "tr_update_cyls",
        "fr_num_rtts",
        "ai_rate_incr",
        "red_rel_rtts_th",
    ],
    // The same, bnxt_setupcc.sh.
    cnp_priority: Some(7),
    // The same, ib_verbs.c: `bnxt_re_update_ah_dscp_sl` turns a lossy DSCP into RoCE's.
    replaces_class: true,
    // Linux 6.12, bnxt_re/ib_verbs.c, `bnxt_re_query_qp`.
    lists_psns: true,
    // Linux 6.12, bnxt.h: a timer asks the firmware every `BNXT_MAX_STATS_COAL_TICKS`, which is a
    // second, and ethtool shows the last answer. This is two of them and a margin.
    port_counters_lag: Duration::from_millis(2200),
    module: Some("bnxt_re"),
    // bnxt_re/ib_verbs.c, `bnxt_re_modify_qp`, of Linux 5.15 and 6.12 and of RHEL 9.0 to 9.6.
    // Broadcom's own shifts the byte, and so does Linux since c64b16a37b6d.
    takes_tos_as_dscp_before: Some(Linux(6, 13)),
    // Linux 6.12, bnxt_dcb.c, `bnxt_dcbnl_setdcbx`.
    host_dcbx: Some("turn DCBX off in the NIC's NVRAM with Broadcom's niccli, and reboot"),
    // Broadcom's driver 233, `get_source_port`: it is a checksum of the addresses and the peer.
    flow_labels: FlowLabels::Ignored,
    ..Driver::OTHER
};

/// Linux 6.12, drivers/infiniband/hw/bnxt_re/hw_counters.c.
pub const DEVICE: Table = &[
    (RxBytes, &["rx_bytes"]),
    (TxBytes, &["tx_bytes"]),
    (RxPackets, &["rx_pkts"]),
    (TxPackets, &["tx_pkts"]),
    (CeReceived, &["rx_ecn_marked_pkts"]),
    (CnpSent, &["tx_cnp_pkts"]),
    // Broadcom's driver 233.
    (CnpSent, &["np_cnp_pkts"]),
    (CnpHandled, &["rx_cnp_pkts"]),
    (OutOfSequence, &["oos_drop_count"]),
    (NakReceived, &["seq_err_naks_rcvd"]),
    (ImpliedNaks, &["missing_resp"]),
    (AckTimeouts, &["to_retransmits"]),
    (RnrNakReceived, &["rnr_naks_rcvd"]),
    (OutOfBuffer, &["rx_out_of_buffer"]),
    (DuplicateRequests, &["dup_req"]),
    (RetriesExceeded, &["max_retry_exceeded"]),
    (
        AccessErrors,
        &[
            "remote_access_err",
            "res_rx_invalid_rkey",
            "res_rx_domain_err",
            "res_rx_no_perm",
            "res_rx_range_err",
        ],
    ),
    (
        CompletionErrors,
        &[
            "bad_resp_err",
            "local_qp_op_err",
            "local_protection_err",
            "mem_mgmt_op_err",
            "remote_invalid_req_err",
            "remote_op_err",
            "unrecoverable_err",
        ],
    ),
    (RxDiscardsAll, &["rx_roce_discards"]),
];

/// Linux 6.12, drivers/net/ethernet/broadcom/bnxt/bnxt_ethtool.c.
pub const NETDEV: Table = &[
    (RxPause, &["rx_pfc_ena_frames_pri#"]),
    (TxPause, &["tx_pfc_ena_frames_pri#"]),
    (RxPauseUs, &["pfc_pri#_rx_duration_us"]),
    (TxPauseUs, &["pfc_pri#_tx_duration_us"]),
    (RxLinkPause, &["rx_pause_frames"]),
    (TxLinkPause, &["tx_pause_frames"]),
    (RxPriorityBytes, &["rx_bytes_pri#"]),
    (TxPriorityBytes, &["tx_bytes_pri#"]),
    (CrcErrors, &["rx_fcs_err_frames"]),
    (FecErrors, &["rx_fec_uncorrectable_blocks"]),
    // The same file: `bnxt_get_fec_stats` gives it as FEC's `corrected_bits`.
    (FecCorrectedBits, &["rx_corrected_bits"]),
    (LinkDowns, &["link_down_events"]),
];
