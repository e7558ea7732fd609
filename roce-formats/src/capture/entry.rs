//! One flow's counts, as a slot of the kernel's has them, with the rare parts apart.

use std::cell::OnceCell;

use roce_common::follow::Follow;
use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn};
use roce_common::shared::{Shared32, Shared64};
use roce_common::table::Slot;
use roce_model::flows::{Reading, SampledTotals};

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
    /// By ECN codepoint.
    packets: [u64; 4],
    pub bytes: u64,
    mismarked: u64,
    rare: OnceCell<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    events: [Shared64; 4],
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
        self.packets[usize::from(packet.tos & ecn::MASK)] += 1;
        self.bytes += bytes;
        self.mismarked += u64::from(is_mismarked);
    }

    pub fn packets(&self) -> u64 {
        self.packets.iter().sum()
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
        slot.own.packets.iter().zip(self.packets).for_each(|(word, count)| word.set(count));
        slot.own.bytes.set(self.bytes);
        slot.own.mismarked.set(self.mismarked);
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
