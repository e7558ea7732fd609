//! Notes which flows were active when a pause frame arrived.
//!
//! The work is done for each pause frame, so that other packets cost nothing.

use std::collections::BTreeMap;

use foldhash::HashMap;
use roce_model::flows::{Flow, Mac, Origin, Pause};

use super::stopwatch::Stopwatch;
use super::table::FlowTable;

/// A flow that has sent nothing for this long was idle, and a pause cannot have stopped it.
const IDLE_NS: u64 = 1_000_000;
/// Each pause frame looks at so many flows, and the next goes on from there.
const FLOWS_PER_FRAME: usize = 32;
const MAX_SIGHTINGS: usize = 1 << 20;

/// A station, and the priorities that its frame paused, one bit for each.
type Pausing = (Mac, u8);

/// Which flows were sending when each station paused them.
#[derive(Default)]
pub struct ActiveAtPause {
    /// The table's first flow of the file that is being read.
    first: usize,
    next: usize,
    /// When each flow, by its place in the table, first met such a frame.
    met_ns: HashMap<(usize, Pausing), u64>,
}

impl ActiveAtPause {
    pub fn open_file(&mut self, table: &FlowTable) {
        self.first = table.entries.len();
        self.next = self.first;
    }

    /// Takes over another file's, whose flows start at `first`.
    pub fn absorb(&mut self, other: Self, first: usize) {
        let moved = other.met_ns.into_iter().map(|((at, by), met_ns)| ((first + at, by), met_ns));
        self.met_ns.extend(moved.take(MAX_SIGHTINGS - self.met_ns.len()));
    }

    pub fn note(
        &mut self,
        table: &FlowTable,
        times: &Stopwatch,
        place: u32,
        by: Pausing,
        now: u64,
    ) {
        let flows = self.first..table.entries.len();
        for _ in 0..flows.len().min(FLOWS_PER_FRAME) {
            self.next = if flows.contains(&(self.next + 1)) { self.next + 1 } else { flows.start };
            let at = self.next;
            let is_sending = times.last_ns(at).is_some_and(|last| last.abs_diff(now) <= IDLE_NS);
            if is_sending
                && table.entries[at].key.interface == place
                && self.met_ns.len() < MAX_SIGHTINGS
            {
                self.met_ns.entry((at, by)).or_insert(now);
            }
        }
    }

    /// Gives each pause the flows that sent just before one of its frames and again after it, if
    /// they `cross` the link in the direction that it stops. `flows` are in the table's order.
    pub fn name(self, pauses: &mut [Pause], flows: &[Flow], cross: impl Fn(&Pause, &Flow) -> bool) {
        let mut met: BTreeMap<(&Origin, Mac), Vec<(usize, u8)>> = BTreeMap::new();
        for ((at, (sender, priorities)), met_ns) in self.met_ns {
            let flow = &flows[at];
            if flow.timing.as_ref().is_some_and(|timing| timing.last_ns > met_ns) {
                met.entry((&flow.origin, sender)).or_default().push((at, priorities));
            }
        }
        for pause in pauses {
            let own = pause.priority.map_or(u8::MAX, |priority| 1 << priority);
            let mut held = Vec::new();
            for &(at, priorities) in met.get(&(&*pause.origin, pause.sender)).into_iter().flatten()
            {
                if priorities & own == own && cross(pause, &flows[at]) {
                    held.push(flows[at].key);
                }
            }
            held.sort_unstable();
            held.dedup();
            pause.held_back = held;
        }
    }
}
