//! What could not be seen, and why.

use crate::host::OutOfReach;
use crate::timeline::Role;
use crate::{Entity, Span};

/// Detectors report those of live sources as findings, and `why` lists the rest as "not visible".
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    /// A source failed or does not answer. The others go on.
    SourceFailed {
        source: &'static str,
        why: String,
    },
    /// BPF programs are counting, and hardware RoCE passes them by. The verbs kprobe sees the queue
    /// pairs of the `covered` ports connect.
    HardwareBypass {
        covered: Vec<String>,
        rewrites: bool,
    },
    /// Ports were asked for, and there are none.
    NoPorts,
    /// RDMA devices can be in network namespaces that are out of view.
    ExclusiveNamespaces,
    /// This RDMA device is in one, and cannot be read there.
    OutOfReach {
        device: String,
        why: OutOfReach,
    },
    PortVanished(Entity),
    /// The recorder was not running, or could not write.
    NotRecorded(Span),
    /// It was running, and for so many seconds of that did not see the port.
    PortNotRecorded {
        port: Entity,
        seconds: f64,
    },
    /// The history has dropped its `records` of this time, to make room.
    Dropped {
        records: &'static str,
        span: Span,
    },
    /// The clock was set by so many seconds, and then read `to`.
    ClockStep {
        to: f64,
        seconds: f64,
    },
    /// A mirror's pause frames and DCBX cannot be read.
    NoPacketSocket {
        why: String,
    },
    /// So many pause frames came from senders beyond those that are followed.
    TooManyPausers {
        frames: u64,
    },
    /// So many of a mirror's pause and LLDP frames came faster than they were read.
    MirrorDropped {
        frames: u64,
    },
    /// Packets come from a live capture, which has `dropped` so many if anything counts that.
    Sniffer {
        name: String,
        /// The RDMA port that it is on.
        port: Option<String>,
        dropped: Option<u64>,
    },
    /// A capture file says that its host missed so many packets.
    CaptureDropped {
        file: String,
        packets: u64,
    },
    /// These inputs were given, and could not be used.
    Refused(Vec<String>),
    /// These files in a folder or an archive are of no known kind.
    UnknownFiles(Vec<String>),
    /// A capture could be read only up to its damage.
    AfterDamage {
        file: String,
    },
    /// All of this input lies outside the time that was asked for.
    OutsideSpan {
        input: String,
    },
    /// So many errors of these logs lie outside the time that was asked for.
    ErrorsOutsideSpan {
        inputs: Vec<String>,
        errors: usize,
    },
    /// The times of these logs have no zone. The other inputs fit this `offset` from UTC, in seconds,
    /// or give none.
    NoZone {
        inputs: Vec<String>,
        offset: Option<i32>,
    },
    /// So many lines of this log were only counted, as very many of their kinds came before.
    RepeatedLines {
        input: String,
        lines: usize,
    },
    /// A line at this place in a log looks like trouble, and stops no job.
    PassedOver {
        at: String,
        what: &'static str,
    },
    /// An error `line` at this place in a log is of no known kind, and so are `more`.
    NotUnderstood {
        at: String,
        line: String,
        more: usize,
    },
    /// These inputs give different counts for one port and time, so the ports that they share are left out.
    Contradiction {
        inputs: Vec<String>,
        port: String,
    },
    /// A spreadsheet has rounded these columns.
    Rounded {
        file: String,
        columns: Vec<String>,
    },
    /// Prometheus gave only a part of what it has, for this reason.
    PartialAnswer {
        why: String,
    },
    /// The bundles of these nodes say that they could not pack this.
    NotInBundles {
        nodes: Vec<String>,
        what: String,
    },
    /// This node's own history could not be read.
    NoHistory {
        needs_root: bool,
    },
    NoRocePort {
        node: String,
    },
    /// A paste shows that these hosts use InfiniBand.
    InfiniBand(Vec<String>),
    /// A command's output in this paste could not be used, and the rest was.
    Unusable {
        input: String,
        why: String,
    },
    /// A paste gives these variables several values, or one that may not hold.
    UnknownValues(Vec<String>),
    /// These pasted queues or ports drop much, and not as those of RoCE's `priority`.
    OtherQueues {
        priority: u8,
        dropping: Vec<String>,
    },
    /// Only so many flows of the captures were followed.
    FlowsBeyond(usize),
    /// So many ports had only one reading.
    ReadOnce(usize),
    /// Readings that are minutes apart were judged together.
    DifferentTimes,
    /// Some times count from an input's own start, or from 1970.
    NoWallClock,
    /// There were too many readings for slices of less than so many seconds.
    Averaged {
        seconds: f64,
    },
    /// No node of this kind has counters.
    NoCounters(Role),
    /// These nodes or ports lack some counters.
    Uncounted {
        what: MissingCounter,
        at: Vec<String>,
    },
    /// No port has its like in view, or a past, to be compared with.
    NoBaseline,
    /// No port was in use for long enough before the end for a fall in throughput to show.
    NoPast,
    /// No port that is in use was so at the baseline's time, under the same names.
    NotInBaseline,
    /// Some hosts' switch ports are not known.
    NoNeighbours,
    NoSpeeds,
    /// Without flows, only a job's own traces can show a late rank.
    NoFlows {
        has_collectives: bool,
    },
}

/// A kind of counter that a diagnosis misses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingCounter {
    All,
    EcnMarks,
    CeReceived,
    Pauses,
    PausesReceived,
    PausesSent,
    CrcErrors,
}
