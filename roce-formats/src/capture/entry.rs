//! One flow's counts, as a slot of the kernel's has them, with the rare parts apart.

use std::cell::OnceCell;

use roce_common::follow::Follow;
use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn};
use roce_common::shared::{Shared32, Shared64};
use roce_common::table::Slot;
use roce_model::flows::{Reading, SampledTotals};

const MISMARKED: usize = 4;
const COUNTS: usize = 5;

#[derive(Default)]
pub struct TableEntry {
    pub key: FlowKey,
    /// A [`roce_common::table::Cached`] verdict, and its cell of the totals.
    cached: u64,
    cell: u32,
    expected: Shared32,
    first_request: Shared32,
    last_response: Shared32,
    notes: Shared32,
    /// The low halves of the packets by ECN codepoint, and of those that were mismarked.
    packets: [u32; COUNTS],
    pub bytes: u64,
    rare: OnceCell<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    events: [Shared64; 4],
    high_halves: [u32; COUNTS],
    cnp_cached: u64,
    cnp_cell: u32,
    sampling: Option<SampledTotals>,
}

impl TableEntry {
    pub fn new(key: FlowKey) -> Self {
        Self { key, ..Self::default() }
    }

    #[inline(always)]
    pub fn count(&mut self, packet: &Packet, bytes: u64, is_mismarked: bool) {
        self.raise(usize::from(packet.tos & ecn::MASK));
        if is_mismarked {
            self.raise(MISMARKED);
        }
        self.bytes += bytes;
    }

    #[inline(always)]
    fn raise(&mut self, at: usize) {
        self.packets[at] = self.packets[at].wrapping_add(1);
        if self.packets[at] == 0 {
            self.rare_mut().high_halves[at] += 1;
        }
    }

    fn whole(&self, at: usize) -> u64 {
        let high = self.rare.get().map_or(0, |rare| rare.high_halves[at]);
        u64::from(high) << u32::BITS | u64::from(self.packets[at])
    }

    pub fn packets(&self) -> u64 {
        (0..MISMARKED).map(|at| self.whole(at)).sum()
    }

    /// The cached verdict for such a packet, and its cell.
    #[inline(always)]
    pub fn cache_for(&mut self, packet: &Packet) -> (&mut u64, &mut u32) {
        if packet.class == Class::Cnp {
            let rare = self.rare_mut();
            return (&mut rare.cnp_cached, &mut rare.cnp_cell);
        }
        (&mut self.cached, &mut self.cell)
    }

    pub fn renumber_cells(&mut self, numbers: &[u32]) {
        self.cell = numbers[self.cell as usize];
        if let Some(rare) = self.rare.get_mut() {
            rare.cnp_cell = numbers[rare.cnp_cell as usize];
        }
    }

    pub fn sampling(&self) -> Option<&SampledTotals> {
        self.rare.get()?.sampling.as_ref()
    }

    pub fn absorb_sampling(&mut self, newer: &SampledTotals) {
        self.rare_mut().sampling.get_or_insert_default().absorb(newer);
    }

    pub fn reading(&self) -> Reading {
        let slot = Slot::default();
        slot.cached.set(self.cached);
        slot.expected.set(self.expected.get());
        slot.first_request.set(self.first_request.get());
        slot.last_response.set(self.last_response.get());
        slot.notes.set(self.notes.get());
        slot.own.packets.iter().enumerate().for_each(|(at, word)| word.set(self.whole(at)));
        slot.own.bytes.set(self.bytes);
        slot.own.mismarked.set(self.whole(MISMARKED));
        if let Some(rare) = self.rare.get() {
            slot.cnp_cached.set(rare.cnp_cached);
            slot.events.iter().zip(&rare.events).for_each(|(word, count)| word.set(count.get()));
        }
        Reading::of(&slot)
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.rare();
        self.rare.get_mut().expect("it has just been made")
    }
}

impl Follow for TableEntry {
    #[inline(always)]
    fn expected(&self) -> &Shared32 {
        &self.expected
    }

    #[inline(always)]
    fn first_request(&self) -> &Shared32 {
        &self.first_request
    }

    #[inline(always)]
    fn last_response(&self) -> &Shared32 {
        &self.last_response
    }

    #[inline(always)]
    fn notes(&self) -> &Shared32 {
        &self.notes
    }

    fn event(&self, event: usize) -> &Shared64 {
        &self.rare().events[event]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_goes_on_beyond_32_bits() {
        let mut entry = TableEntry { packets: [u32::MAX; COUNTS], ..TableEntry::default() };
        let marked = Packet { tos: ecn::CE, ..Packet::default() };
        (0..2).for_each(|_| entry.count(&marked, 60, true));
        let (counts, before) = (entry.reading().counts, u64::from(u32::MAX));
        assert_eq!([counts.ce(), counts.mismarked()], [before + 2; 2]);
        assert_eq!([counts.packets(), entry.packets()], [4 * before + 2; 2]);
    }
}
