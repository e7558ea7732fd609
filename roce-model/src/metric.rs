//! Everything that is counted at a port or on a path, declared once.

use std::sync::LazyLock;

use crate::Series;
use crate::timeline::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Events,
    Bytes,
    Microseconds,
    /// A gauge: it tells how things are, and does not grow.
    Level,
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
    /// Packets that RoCE's queue at a switch port marked.
    EcnMarked "ecn_marked" Events Whole;
    /// Packets that this queue sent.
    QueuePackets "queue_packets" Events Whole;
    /// The most bytes in this queue since the reading before.
    QueuePeakBytes "queue_peak_bytes" Level Whole;
    /// 1 while the PFC watchdog holds this queue.
    Stormed "stormed" Level Whole;
    /// The link's speed in Mb/s, or 0 while it is down.
    SpeedMbps "speed_mbps" Level Whole;
    /// Bits that forward error correction mended. It grows all day on a sound link too.
    FecCorrectedBits "fec_corrected_bits" Events Whole;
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

    pub fn is_gauge(self) -> bool {
        self.unit() == Unit::Level
    }

    /// The kind of node that alone has it.
    pub fn role(self) -> Option<Role> {
        use Metric::*;
        match self {
            CeReceived | CnpSent | CnpHandled | OutOfSequence | NakReceived | ImpliedNaks
            | AckTimeouts | RetriesExceeded | RnrNakReceived => Some(Role::Host),
            EcnMarked | QueuePackets | QueuePeakBytes | Stormed => Some(Role::Switch),
            _ => None,
        }
    }

    /// Those that a `port` record and `/metrics` show.
    pub fn of_ports() -> impl Iterator<Item = Self> {
        let is_shown = |metric: &Self| {
            !matches!(metric, Self::Retransmits | Self::SpeedMbps)
                && metric.split() != Split::Member
                && metric.role() != Some(Role::Switch)
        };
        Self::ALL.iter().copied().filter(is_shown)
    }

    /// Its name where times are in seconds, as they are in Prometheus.
    pub fn name_in_seconds(self) -> String {
        self.name().replace("_us", "_seconds")
    }

    /// Whether one number for a port can hold it. The bytes of one priority or of one member of a
    /// bond say something only beside those of the others.
    pub fn fits_a_column(self) -> bool {
        !matches!(self, Self::MemberTxBytes | Self::RxPriorityBytes | Self::TxPriorityBytes)
    }

    /// Its one series, or that of `priority` if it has one for each.
    #[inline]
    pub fn for_priority(self, priority: u8) -> Series {
        self.at(if self.split() == Split::Priority { priority } else { 0 })
    }
}

/// A name under which a table or a policy can give a metric.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricColumn {
    pub name: String,
    pub metric: Metric,
    /// What to multiply its values by.
    pub factor: f64,
}

impl MetricColumn {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<MetricColumn>> = LazyLock::new(|| {
            let metrics = || Metric::ALL.iter().copied().filter(|metric| metric.fits_a_column());
            let own = metrics().map(|metric| (metric.name().into(), metric, 1.0));
            let times = metrics().filter(|metric| metric.unit() == Unit::Microseconds);
            let in_seconds = times.map(|metric| (metric.name_in_seconds(), metric, 1e6));
            let others = [
                ("speed_gbps".into(), Metric::SpeedMbps, 1e3),
                ("speed_bps".into(), Metric::SpeedMbps, 1e-6),
                ("watchdog_storms".into(), Metric::PauseStorms, 1.0),
                ("corrected_bits".into(), Metric::FecCorrectedBits, 1.0),
            ];
            let all = own.chain(in_seconds).chain(others);
            all.map(|(name, metric, factor)| MetricColumn { name, metric, factor }).collect()
        });
        &ALL
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|column| column.name == name)
    }
}
