//! What the kernel shows for the ports of any driver.

use super::Table;
use crate::Metric::*;

/// A port's `counters` directory: Linux 6.12, drivers/infiniband/core/sysfs.c.
pub const DEVICE: Table = &[
    (RxBytes, &["port_rcv_data"]),
    (TxBytes, &["port_xmit_data"]),
    (RxPackets, &["port_rcv_packets"]),
    (TxPackets, &["port_xmit_packets"]),
    (RxErrors, &["port_rcv_errors"]),
    (SymbolErrors, &["symbol_error"]),
    (LinkDowns, &["link_downed"]),
];

/// Our names for the counts in dcbnl's `struct ieee_pfc`.
pub const NETDEV: Table = &[(RxPause, &["dcb_indications_#"]), (TxPause, &["dcb_requests_#"])];
