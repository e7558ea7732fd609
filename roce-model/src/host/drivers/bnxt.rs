//! Broadcom's NetXtreme. Broadcom's own driver also uses many of mlx5's names.

use super::Table;
use crate::Metric::*;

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
    (LinkDowns, &["link_down_events"]),
];
