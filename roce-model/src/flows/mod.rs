//! The model of traffic that every source fills and every check and output reads.

mod connections;
mod counts;
mod directions;
mod flow;
mod interval;
mod kept;
mod link_layer;
mod live;
mod marks;
pub mod mrc;
mod nic;
mod owners;
mod packed;
mod pairing;
mod positions;
pub mod psn;
mod select;
pub mod sflow;
pub mod sightings;
mod time_bins;
mod timing;
mod totals;
mod unpaired;

use std::time::Duration;

pub use connections::Connections;
pub use counts::{Counts, FatalNak, FlowCounters, Reading, Strays};
pub use directions::link_directions;
pub use flow::{
    Feedback, Flow, Origin, PairedBy, Peer, Rates, SampledTotals, SourceKind, TcpEcn, Transport,
};
pub use link_layer::{Application, Dcbx, Ets, LastHop, Mac, Pause, Pauser, Pfc};
pub use live::LiveFlows;
pub use marks::{Bout, FlowProgress, Marks, Signal, Stretch};
pub use nic::{QueuePairFlows, Uncounted};
pub use owners::QueuePairIndex;
pub use packed::Packed;
pub use pairing::pair_queue_pairs;
pub use positions::Positions;
pub use select::{Filter, Protocol, SortKey};
pub use time_bins::{Bin, TimeBins};
pub use timing::{Delays, Disorder, Incidents, LargeRequest, Percentiles, Silences, Timing};
pub use totals::{Overlap, Repeat, Summary, Total, Totals, Trimmed};
pub use unpaired::{Unpaired, unpaired};

use crate::Span;

/// Everything that was read from captures.
#[derive(Debug, Default)]
pub struct Traffic {
    pub flows: Vec<Flow>,
    /// In the order of `flows`.
    pub repeats: Vec<Repeat>,
    pub totals: Totals,
    pub pauses: Vec<Pause>,
    pub dcbx: Vec<Dcbx>,
    pub timeline: TimeBins,
    /// From the first packet to the last, in the longest capture.
    pub duration: Option<Duration>,
    /// From the first packet of any capture to the last.
    pub span: Option<Span>,
}
