//! Intel's E810.

use super::Table;
use crate::Metric::*;

/// Linux 6.12, drivers/infiniband/hw/irdma/verbs.c. It lacks the last four.
pub const DEVICE: Table = &[
    (RxBytes, &["ip4InOctets", "ip6InOctets"]),
    (TxBytes, &["ip4OutOctets", "ip6OutOctets"]),
    (RxPackets, &["ip4InPkts", "ip6InPkts"]),
    (TxPackets, &["ip4OutPkts", "ip6OutPkts"]),
    (CeReceived, &["RxECNMrkd"]),
    (CnpSent, &["cnpSent"]),
    (CnpHandled, &["cnpHandled"]),
    (CnpIgnored, &["cnpIgnored"]),
    (OutOfSequence, &["Rcvd Out of order packets"]),
    (NakReceived, &["Nak Sequence Error"]),
    (AckTimeouts, &["RTO"]),
    (RnrNakReceived, &["RNR received"]),
];

/// Linux 6.12, drivers/net/ethernet/intel/ice/ice_ethtool.c.
pub const NETDEV: Table = &[
    (RxPause, &["rx_priority_#_xoff.nic"]),
    (TxPause, &["tx_priority_#_xoff.nic"]),
    (RxLinkPause, &["link_xoff_rx.nic"]),
    (TxLinkPause, &["link_xoff_tx.nic"]),
    (CrcErrors, &["rx_crc_errors.nic"]),
];
