//! Frees the slots of idle flows.
//!
//! A slot is unlinked, running programs are waited out, and it is freed only if its counters have
//! not moved meanwhile. So every reader that looked while it was idle has its exact final count.
//! All progress is kept in the slots, so any process can go on where another stopped or was killed.

use std::time::Duration;

use anyhow::Result;
use roce_common::table::{FreeEnds, Slot};
use roce_model::flows::Reading;

use super::DatapathMaps;
use super::sys::GracePeriod;

/// The bookmark of a slot on its way to the free ring. Once there, it is its position in the ring;
/// while in use, the low half of its packet count above the time when that was first seen.
const UNQUEUED: u64 = u64::MAX;
const TICK: Duration = Duration::from_millis(50);

pub(super) fn is_in_use(incarnation: u32) -> bool {
    incarnation % 2 == 1
}

/// Notes a slot's packet count, and tells for how long it has stood still.
pub(super) fn idle_time(slot: &Slot, packets: u64, now: Duration) -> Duration {
    let now = (now.as_millis() / TICK.as_millis()) as u32;
    let bookmark = slot.bookmark.get();
    if (bookmark >> 32) as u32 == packets as u32 && bookmark != UNQUEUED {
        return TICK * now.wrapping_sub(bookmark as u32);
    }
    slot.bookmark.set(packets << 32 | u64::from(now));
    Duration::ZERO
}

impl DatapathMaps {
    /// Takes the `idle` slots out of the index, and returns those that still have the given packet
    /// count. Only one process at a time may call this.
    pub(super) fn unlink(&self, idle: &[(usize, u64)], grace: &GracePeriod) -> Result<Vec<usize>> {
        if idle.is_empty() {
            return Ok(Vec::new());
        }
        for &(number, _) in idle {
            let key = self.slots[number].key();
            let (bucket, _) = self.control().hasher.home(&key, key.is_v6());
            for entry in
                self.index[bucket as usize].iter().filter(|entry| entry.get() == number as u32)
            {
                entry.compare_and_swap(number as u32, 0);
            }
        }
        grace.wait()?;
        // A slot that counted a packet meanwhile is not freed. It stays out of the index, beside
        // its flow's new slot, until it is idle again.
        let stood_still = |&&(number, packets): &&(usize, u64)| {
            Reading::of(&self.slots[number]).counts.packets() == packets
        };
        Ok(idle.iter().filter(stood_still).map(|&(number, _)| number).collect())
    }

    /// Frees a slot that [`Self::unlink`] has returned.
    pub(super) fn free(&self, number: usize) {
        let slot = &self.slots[number];
        slot.bookmark.set(UNQUEUED);
        slot.incarnation.add(1);
        self.queue(number);
    }

    /// Queues a free slot that a killed process left outside the ring.
    pub(super) fn recover(&self, number: usize) {
        let tail = FreeEnds(self.control().free_ends.get()).tail();
        let bookmark = self.slots[number].bookmark.get();
        let is_stranded = bookmark == UNQUEUED || (bookmark as u32).wrapping_sub(tail) as i32 >= 0;
        if is_stranded {
            self.queue(number);
        }
    }

    fn queue(&self, number: usize) {
        let slot = &self.slots[number];
        let counters =
            slot.own.words().into_iter().chain(slot.visiting.words()).chain(&slot.events);
        counters.chain([&slot.cached, &slot.cnp_cached]).for_each(|word| word.set(0));
        [&slot.expected, &slot.first_request, &slot.last_response, &slot.notes]
            .iter()
            .for_each(|word| word.set(0));
        let shared_ends = &self.control().free_ends;
        loop {
            let ends = FreeEnds(shared_ends.get());
            let position = ends.head().wrapping_add(ends.available());
            slot.bookmark.set(position.into());
            self.free[position as usize % self.free.len()].set(number as u64);
            let longer = FreeEnds::new(ends.head(), position.wrapping_add(1));
            if shared_ends.compare_and_swap(ends.0, longer.0) == ends.0 {
                return;
            }
        }
    }
}
