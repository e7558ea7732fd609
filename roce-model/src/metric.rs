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
}

macro_rules! metrics {
    ($(#[doc = $help:literal] $metric:ident $name:literal $unit:ident $split:ident;)*) => {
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
        }),*];
    };
}

// A new one goes at the end, as this is the order of the CSV columns. The drivers'
// names for them are in `host/drivers`.
metrics! {
    /// RDMA bytes received.
    RxBytes "rx_bytes" Bytes Whole;
    /// RDMA bytes sent.
    TxBytes "tx_bytes" Bytes Whole;
    /// RDMA packets received.
    RxPackets "rx_packets" Events Whole;
    /// RDMA packets sent.
    TxPackets "tx_packets" Events Whole;
    /// Packets that arrived with a CE mark.
    CeReceived "ce_received" Events Whole;
    /// CNPs sent for those marks.
    CnpSent "cnp_sent" Events Whole;
    /// CNPs that slowed a sender. mlx5 includes those that it makes up after a timeout.
    CnpHandled "cnp_handled" Events Whole;
    /// CNPs that arrived and slowed no sender.
    CnpIgnored "cnp_ignored" Events Whole;
    /// CNPs that mlx5 made up after a timeout.
    CnpSlowRestart "cnp_slow_restart" Events Whole;
    /// Requests that arrived after a gap.
    OutOfSequence "out_of_sequence" Events Whole;
    /// Sequence NAKs that came back.
    NakReceived "nak_received" Events Whole;
    /// Times that no ACK came back.
    AckTimeouts "ack_timeouts" Events Whole;
    /// Times that mlx5 resent before the timeout.
    AdaptiveRetransmits "adaptive_retransmits" Events Whole;
    /// RNR NAKs that came back.
    RnrNakReceived "rnr_nak_received" Events Whole;
    /// Requests that arrived again.
    DuplicateRequests "duplicate_requests" Events Whole;
    /// Requests that were given up.
    RetriesExceeded "retries_exceeded" Events Whole;
    /// Pause frames received.
    RxPause "rx_pause" Events Priority;
    /// Pause frames sent.
    TxPause "tx_pause" Events Priority;
    /// Time for which the port was paused.
    RxPauseUs "rx_pause_us" Microseconds Priority;
    /// Time for which the port paused its neighbour.
    TxPauseUs "tx_pause_us" Microseconds Priority;
    /// Packets that found no room in the receive buffer.
    RxDiscards "rx_discards" Events Priority;
    /// Bytes that each member of a bond sent.
    MemberTxBytes "member_tx_bytes" Bytes Member;
    /// Packets that were seen to be sent again.
    Retransmits "retransmits" Events Whole;
    /// Frames that arrived with a wrong checksum.
    CrcErrors "crc_errors" Events Whole;
    /// Frames that could not be received for any error, a wrong checksum among them.
    RxErrors "rx_errors" Events Whole;
    /// Frames that could not be sent for an error.
    TxErrors "tx_errors" Events Whole;
    /// Sound packets of any priority that were dropped on their way in.
    RxDiscardsAll "rx_discards_all" Events Whole;
    /// Sound packets of any priority that were dropped on their way out.
    TxDiscards "tx_discards" Events Whole;
    /// Pause frames of any priority, sent or received.
    PauseFrames "pause_frames" Events Whole;
    /// Time in pause, added up over the priorities.
    PauseUs "pause_us" Microseconds Whole;
    /// Times that the PFC watchdog stepped in.
    PauseStorms "pause_storms" Events Whole;
    /// Times that a READ's response was found to be missing.
    ImpliedNaks "implied_naks" Events Whole;
    /// Packets that found no receive buffer posted.
    OutOfBuffer "out_of_buffer" Events Whole;
    /// Requests that were given up after RNR NAKs.
    RnrRetriesExceeded "rnr_retries_exceeded" Events Whole;
    /// Requests that were refused for their key, address or rights.
    AccessErrors "access_errors" Events Whole;
    /// Completions with any error, the flushed ones among them.
    CompletionErrors "completion_errors" Events Whole;
    /// Work that was flushed from a queue pair that had failed or was being closed.
    FlushErrors "flush_errors" Events Whole;
    /// RoCE packets with a wrong ICRC.
    IcrcErrors "icrc_errors" Events Whole;
    /// Symbols that arrived damaged.
    SymbolErrors "symbol_errors" Events Whole;
    /// Blocks that forward error correction could not mend.
    FecErrors "fec_errors" Events Whole;
    /// Times that the link went down.
    LinkDowns "link_downs" Events Whole;
    /// Frames received that pause the whole link.
    RxLinkPause "rx_link_pause" Events Whole;
    /// Frames sent that pause the whole link.
    TxLinkPause "tx_link_pause" Events Whole;
    /// Time for which the whole link was paused.
    RxLinkPauseUs "rx_link_pause_us" Microseconds Whole;
    /// Time for which the port paused its neighbour's whole link.
    TxLinkPauseUs "tx_link_pause_us" Microseconds Whole;
    /// Bytes of all traffic that arrived on each priority.
    RxPriorityBytes "rx_priority_bytes" Bytes Priority;
    /// Bytes of all traffic that left on each priority.
    TxPriorityBytes "tx_priority_bytes" Bytes Priority;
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

    /// Those that a `port` record and `/metrics` show.
    pub fn of_ports() -> impl Iterator<Item = Self> {
        let is_shown =
            |metric: &Self| *metric != Self::Retransmits && metric.split() != Split::Member;
        Self::ALL.iter().copied().filter(is_shown)
    }
}
