//! What happened in some time, whichever sources saw it. Detectors read nothing else.

use std::time::Duration;

use crate::flows::{Dcbx, Flow, Pause, Totals};
use crate::host::QueuePair;
use crate::probe::Path;
use crate::{Entity, Meter, Span, Values};

#[derive(Clone, Debug, Default)]
pub struct Window<'a> {
    /// `None` if the counts began at some unknown time.
    pub span: Option<Span>,
    /// A flow that was seen at several places is here once for each.
    pub flows: Vec<&'a Flow>,
    pub totals: Totals,
    pub pauses: Vec<&'a Pause>,
    pub dcbx: Vec<&'a Dcbx>,
    /// Whether a mirror's pause frames are read live.
    pub watches_pauses: bool,
    pub ports: Vec<Observation<'a>>,
    pub queue_pairs: Vec<&'a QueuePair>,
    /// The paths that were probed.
    pub probed: Vec<&'a Path>,
    pub gaps: Vec<Gap>,
}

/// What one port counted in a window.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub meter: &'a Meter,
    pub values: &'a Values,
    /// How long it counted. `None` is since its counters started.
    pub time: Option<Duration>,
    /// Whether the meter's peaks lie within this window.
    pub has_peaks: bool,
}

/// What could not be seen, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    /// A source failed or does not answer. The others go on.
    SourceFailed {
        source: &'static str,
        why: String,
    },
    /// BPF programs are counting, and hardware RoCE passes them by. The verbs probe sees the queue
    /// pairs of the `covered` ports connect.
    HardwareBypass {
        covered: Vec<String>,
        rewrites: bool,
    },
    /// Ports were asked for, and there are none.
    NoPorts,
    /// RDMA devices can be in network namespaces that are out of view.
    ExclusiveNamespaces,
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
}
