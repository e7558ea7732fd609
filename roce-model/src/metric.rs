//! Everything that is counted at a port or on a path, declared once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Events,
    Bytes,
    Microseconds,
}

/// What a metric has one value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Whole,
    Priority,
    /// The members of a bond, in the order of [`crate::host::Port::links`].
    Member,
}

struct Declaration {
    name: &'static str,
    unit: Unit,
    split: Split,
    help: &'static str,
    nic_names: &'static [&'static str],
}

macro_rules! metrics {
    ($(#[doc = $help:literal] $metric:ident $name:literal $unit:ident $split:ident $names:tt;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Metric {
            $(#[doc = $help] $metric,)*
        }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$metric),*];
        }

        const DECLARATIONS: &[Declaration] = &[$(Declaration {
            name: $name,
            unit: Unit::$unit,
            split: Split::$split,
            help: $help,
            nic_names: &$names,
        }),*];
    };
}

// A new one goes at the end, as this is the order of the CSV columns. In brackets are the drivers'
// names: those of mlx5, bnxt_re, irdma, ionic and rxe, and then the ones that all ports have.
metrics! {
    /// RDMA bytes received.
    RxBytes "rx_bytes" Bytes Whole [
        "rx_bytes", "ip4InOctets+ip6InOctets", "rx_rdma_ucast_bytes", "rcvd_bytes", "port_rcv_data",
        "rdma_rx_bytes",
    ];
    /// RDMA bytes sent.
    TxBytes "tx_bytes" Bytes Whole [
        "tx_bytes", "ip4OutOctets+ip6OutOctets", "tx_rdma_ucast_bytes", "sent_bytes",
        "port_xmit_data", "rdma_tx_bytes",
    ];
    /// RDMA packets received.
    RxPackets "rx_packets" Events Whole [
        "rx_pkts", "ip4InPkts+ip6InPkts", "rx_rdma_ucast_pkts", "rcvd_pkts", "port_rcv_packets",
        "rdma_rx_packets",
    ];
    /// RDMA packets sent.
    TxPackets "tx_packets" Events Whole [
        "tx_pkts", "ip4OutPkts+ip6OutPkts", "tx_rdma_ucast_pkts", "sent_pkts", "port_xmit_packets",
        "rdma_tx_packets",
    ];
    /// Packets that arrived with a CE mark.
    CeReceived "ce_received" Events Whole [
        "np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd", "rx_rdma_ecn_pkts",
        "cc_rx_ce_pkts",
    ];
    /// CNPs sent for those marks.
    CnpSent "cnp_sent" Events Whole [
        "np_cnp_sent", "tx_cnp_pkts", "np_cnp_pkts", "cnpSent", "tx_rdma_cnp_pkts",
        "cc_tx_cnp_pkts",
    ];
    /// CNPs that slowed a sender. mlx5 includes those that it makes up after a timeout.
    CnpHandled "cnp_handled" Events Whole [
        "rp_cnp_handled", "rx_cnp_pkts", "cnpHandled", "rx_rdma_cnp_pkts", "cc_rx_cnp_pkts",
    ];
    /// CNPs that arrived and slowed no sender.
    CnpIgnored "cnp_ignored" Events Whole ["rp_cnp_ignored", "cnpIgnored"];
    /// CNPs that mlx5 made up after a timeout.
    CnpSlowRestart "cnp_slow_restart" Events Whole ["roce_slow_restart_cnps"];
    /// Requests that arrived after a gap.
    OutOfSequence "out_of_sequence" Events Whole [
        "out_of_sequence", "oos_drop_count", "Rcvd Out of order packets", "resp_rx_outouf_seq",
        "resp_rx_outof_seq", "out_of_seq_request",
    ];
    /// Sequence NAKs that came back.
    NakReceived "nak_received" Events Whole [
        "packet_seq_err", "seq_err_naks_rcvd", "Nak Sequence Error", "req_rx_pkt_seq_err",
        "rcvd_seq_err",
    ];
    /// Times that no ACK came back.
    AckTimeouts "ack_timeouts" Events Whole [
        "local_ack_timeout_err", "to_retransmits", "RTO", "tx_rdma_ack_timeout",
        "completer_retry_err",
    ];
    /// Times that mlx5 resent before the timeout.
    AdaptiveRetransmits "adaptive_retransmits" Events Whole ["roce_adp_retrans"];
    /// RNR NAKs that came back.
    RnrNakReceived "rnr_nak_received" Events Whole [
        "rnr_nak_retry_err", "rnr_naks_rcvd", "RNR received", "req_rx_rnr_retry_err",
        "rcvd_rnr_err",
    ];
    /// Requests that arrived again.
    DuplicateRequests "duplicate_requests" Events Whole [
        "duplicate_request", "dup_req", "resp_rx_dup_request",
    ];
    /// Requests that were given up.
    RetriesExceeded "retries_exceeded" Events Whole [
        "req_transport_retries_exceeded", "max_retry_exceeded", "req_tx_retry_excd_err",
        "retry_exceeded_err",
    ];
    /// Pause frames received.
    RxPause "rx_pause" Events Priority [
        "rx_prio#_pause", "rx_pfc_ena_frames_pri#", "rx_priority_#_xoff.nic",
        "frames_rx_pri_#_pause", "dcb_indications_#",
    ];
    /// Pause frames sent.
    TxPause "tx_pause" Events Priority [
        "tx_prio#_pause", "tx_pfc_ena_frames_pri#", "tx_priority_#_xoff.nic",
        "frames_tx_pri_#_pause", "dcb_requests_#",
    ];
    /// Time for which the port was paused.
    RxPauseUs "rx_pause_us" Microseconds Priority ["rx_prio#_pause_duration"];
    /// Time for which the port paused its neighbour.
    TxPauseUs "tx_pause_us" Microseconds Priority ["tx_prio#_pause_duration"];
    /// Packets that found no room in the receive buffer.
    RxDiscards "rx_discards" Events Priority ["rx_prio#_discards", "rx_prio#_buf_discard"];
    /// Bytes that each member of a bond sent.
    MemberTxBytes "member_tx_bytes" Bytes Member ["tx_bytes_phy", "tx_vport_rdma_unicast_bytes"];
    /// Packets that were seen to be sent again.
    Retransmits "retransmits" Events Whole [];
}

impl Metric {
    /// Its name in records, in Prometheus and in the history.
    pub fn name(self) -> &'static str {
        DECLARATIONS[self as usize].name
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|metric| metric.name() == name)
    }

    pub fn unit(self) -> Unit {
        DECLARATIONS[self as usize].unit
    }

    pub fn split(self) -> Split {
        DECLARATIONS[self as usize].split
    }

    pub fn help(self) -> &'static str {
        DECLARATIONS[self as usize].help.trim_start()
    }

    /// What drivers call it; the first that a port has counts. `a+b` is the sum of two counters,
    /// and `#` stands for the priority.
    pub fn nic_names(self) -> &'static [&'static str] {
        DECLARATIONS[self as usize].nic_names
    }

    /// Those that a `port` record and `/metrics` show.
    pub fn of_ports() -> impl Iterator<Item = Self> {
        let is_shown =
            |metric: &Self| *metric != Self::Retransmits && metric.split() != Split::Member;
        Self::ALL.iter().copied().filter(is_shown)
    }
}
