//! Reads a file apart from the others, so that each core can take one.
//!
//! The result never depends on the number of cores. Where a file would have been read differently
//! after those before it, its part is thrown away, and it is read again in its turn.

use roce_model::Span;

use super::Analysis;

impl Analysis {
    /// An empty one with the same settings, and its share of the room among `sharing` files.
    pub(super) fn part(&self, sharing: usize) -> Self {
        let table = self.table.sibling(self.table.room() / sharing);
        let empty = Self::empty(table, self.stopwatch.sibling(), self.settings.clone());
        Self {
            memory_room: self.memory_room,
            is_charted: self.is_charted,
            name_of: self.name_of,
            ..empty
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
        self.outside.extend(part.outside);
    }
}
