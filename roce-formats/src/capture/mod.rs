//! Captures and sFlow: traffic that was recorded elsewhere.

mod clock;
mod collector;
mod container;
mod counting;
mod entry;
mod files;
mod held_back;
mod into_timeline;
mod last_hop;
mod link;
mod neighbours;
mod parser;
mod parts;
mod pauses;
mod sequence;
pub mod sflow;
mod stopwatch;
mod stream;
mod table;
mod trimmed;
mod turns;
mod window;

use std::path::Path;
use std::time::Duration;

pub use collector::Collector;
pub use container::End;
pub use files::Captures;
use held_back::ActiveAtPause;
pub use last_hop::FIRST_TTLS;
pub use link::LinkType;
pub use neighbours::{ControlFrames, Station};
use parser::{CaptureInterface, Settings};
pub use pauses::LinkSpeed;
use roce_common::parse::Mirrors;
use roce_model::flows::{
    Connections, Flow, LastHop, Repeat, TimeBins, Traffic, link_directions, pair_queue_pairs,
};
use roce_model::policy::Policy;
use roce_model::{Gap, Ledger, Span};
use stopwatch::Stopwatch;
pub use stream::{Stream, read_stream};
use table::FlowTable;

pub use self::into_timeline::TimelineCaptures;

pub const DEFAULT_MAX_FLOWS: u32 = 1 << 20;
/// As measured: what a flow takes in the lists that double as they grow, and what else it takes until
/// it has been judged and printed.
const LISTED_BYTES: u64 = 320;
const FLOW_BYTES: u64 = 400;
/// For the buffers of one file, and all else that does not grow with the flows.
const SPARE_BYTES: u64 = 12 << 20;

/// Reads any number of captures into one picture of the traffic.
pub struct Analysis {
    table: FlowTable,
    stopwatch: Stopwatch,
    /// For each flow, in the table's order.
    last_hops: Vec<Option<LastHop>>,
    connections: Connections,
    neighbours: ControlFrames,
    under_way: ActiveAtPause,
    timeline: TimeBins,
    /// What is kept out of the timeline, as an earlier reading of the same files has found.
    repeats: Vec<Repeat>,
    /// Whether the timeline is wanted.
    is_charted: bool,
    settings: Settings,
    /// What a file is called in its flows.
    name_of: fn(&Path) -> String,
    memory_room: Option<u64>,
    is_short_of_memory: bool,
    longest: Option<Duration>,
    span: Option<Span>,
    gaps: Vec<Gap>,
    /// The files that have no packet of the time that was asked for.
    outside: Vec<String>,
}

impl Analysis {
    /// `link_speed`, in bits a second, turns the quanta of pause frames into time.
    pub fn new(policy: &Policy, max_flows: u32, link_speed: Option<u64>) -> Self {
        let table = FlowTable::new(policy, max_flows as usize);
        let settings = Settings { mirrors: Mirrors::Unwrap, within_ns: 0..=u64::MAX, link_speed };
        Self::empty(table, Stopwatch::new(&policy.thresholds), settings)
    }

    fn empty(table: FlowTable, stopwatch: Stopwatch, settings: Settings) -> Self {
        Self {
            table,
            stopwatch,
            last_hops: Vec::new(),
            connections: Connections::default(),
            neighbours: ControlFrames::default(),
            under_way: ActiveAtPause::default(),
            timeline: TimeBins::default(),
            repeats: Vec::new(),
            is_charted: true,
            settings,
            name_of: |path| path.to_string_lossy().into(),
            memory_room: None,
            is_short_of_memory: false,
            longest: None,
            span: None,
            gaps: Vec::new(),
            outside: Vec::new(),
        }
    }

    /// Tracks no more flows than `room` bytes can hold, if there is such a limit.
    pub fn fit_into_memory(&mut self, room: Option<u64>) {
        self.memory_room = room;
        let Some(room) = room else { return };
        let room = room.saturating_sub(SPARE_BYTES);
        let fitting =
            |listed: u64| listed.min(room.saturating_sub(listed * LISTED_BYTES) / FLOW_BYTES);
        let flows = (0..u32::BITS).map(|bits| fitting(1 << bits)).max().unwrap_or(0);
        self.is_short_of_memory = self.table.limit_flows(flows as usize);
    }

    /// Takes every frame for a switch's copy, which may be shorter than it says.
    pub fn take_for_mirror(&mut self) {
        self.settings.mirrors = Mirrors::Everything;
    }

    /// Also notes when each flow falls silent for so long.
    pub fn note_silences(&mut self, least: Duration) {
        self.stopwatch.silence_ns = least.as_nanos() as u64;
    }

    /// Hands over all that was read.
    pub fn finish_into(mut self, ledger: &mut Ledger) {
        ledger.gaps.append(&mut self.gaps);
        ledger.gaps.extend(self.neighbours.gap());
        ledger.ports.append(&mut self.table.agents.ports.meters);
        ledger.captured = self.finish();
    }

    pub fn finish(mut self) -> Traffic {
        let measured = self.stopwatch.finish(&self.table);
        let mut flows = self.table.take_flows();
        flows.iter_mut().zip(self.last_hops).for_each(|(flow, hop)| flow.last_hop = hop);
        let peers = pair_queue_pairs(&flows.iter().collect::<Vec<_>>(), &self.connections);
        flows.iter_mut().zip(peers).for_each(|(flow, peer)| flow.peer = peer);
        flows.iter_mut().zip(measured).for_each(|(flow, measured)| measured.give_to(flow));
        for (at, opposite) in link_directions(&flows).into_iter().enumerate() {
            Flow::learn(&mut flows, at, opposite.map(|at| at as usize));
            flows[at].close();
        }
        let (mut pauses, dcbx) = self.neighbours.finish();
        last_hop::name_pausers(&mut pauses, &flows);
        self.under_way.name(&mut pauses, &flows, last_hop::is_stopped_by);
        let mut totals = self.table.totals();
        if self.is_short_of_memory && totals.untracked > 0 {
            log::warn!(
                "the limit on memory has room for {} flows, and the rest are in the totals only: \
                 raise that limit, or read a part of the captures",
                flows.len()
            );
        }
        let repeats = roce_model::flows::sightings::repeats(&flows);
        repeats.iter().for_each(|repeat| totals.note_repeat(&flows[repeat.at], *repeat));
        Traffic {
            flows,
            repeats,
            totals,
            pauses,
            dcbx,
            timeline: self.timeline,
            duration: self.longest,
            span: self.span,
        }
    }
}
