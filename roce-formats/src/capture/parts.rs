//! Reads a file apart from the others, so that each core can take one.
//!
//! The result never depends on the number of cores. Where a file would have been read differently
//! after those before it, its part is thrown away, and it is read again in its turn.

use roce_model::Span;
use roce_model::flows::{Connections, TimeBins};

use super::held_back::UnderWay;
use super::{Analysis, File, Neighbours};

impl Analysis {
    /// An empty one with the same settings, and its share of the room among `sharing` files.
    pub(super) fn part(&self, sharing: usize) -> Self {
        Self {
            table: self.table.sibling(self.table.room() / sharing),
            stopwatch: self.stopwatch.sibling(),
            last_hops: Vec::new(),
            connections: Connections::default(),
            neighbours: Neighbours::default(),
            under_way: UnderWay::default(),
            timeline: TimeBins::default(),
            repeats: Vec::new(),
            is_short_of_memory: false,
            within_ns: self.within_ns.clone(),
            memory_room: self.memory_room,
            link_speed: self.link_speed,
            mirrors: self.mirrors,
            longest: None,
            span: None,
            gaps: Vec::new(),
            file: File::default(),
        }
    }

    /// A handshake in one file pairs the flows of the next, and sFlow's counters go on too.
    pub(super) fn can_absorb(&self, part: &Self) -> bool {
        !self.connections.has_handshakes() && self.table.can_absorb(&part.table)
    }

    pub(super) fn absorb(&mut self, part: Self) {
        let first = self.table.entries.len();
        self.table.absorb(part.table);
        self.stopwatch.absorb(part.stopwatch, first);
        self.last_hops.resize(first, None);
        self.last_hops.extend(part.last_hops);
        self.connections = part.connections;
        self.neighbours.absorb(part.neighbours);
        self.under_way.absorb(part.under_way, first);
        self.timeline.absorb(&part.timeline);
        self.longest = self.longest.max(part.longest);
        self.span = self.span.into_iter().chain(part.span).reduce(Span::join);
        self.gaps.extend(part.gaps);
    }
}
