//! Finds and makes slots in the flow table.

use roce_common::control::Control;
use roce_common::key::FlowKey;
use roce_common::table::{BUCKET_ENTRIES, Bucket, FreeEnds, Slot};
use roce_common::totals::Miss;

use crate::act::count_miss;
use crate::maps::{Cpu, FREE, INDEX, ORDER, SLOTS};

/// The slot of `key`, if the index lists it at the first place to look. An empty entry leads to
/// slot 0, whose key of zeros equals none, as a real one has a direction.
#[inline(always)]
pub fn at_home(control: &Control, key: &FlowKey, is_v6: bool) -> Option<&'static Slot> {
    let (bucket, entry) = control.hasher.home(key, is_v6);
    let slot = SLOTS.get(INDEX.get(bucket)?[entry].get())?;
    slot.holds(key, is_v6).then_some(slot)
}

/// The same, and then [`search`].
#[inline(always)]
pub fn find(control: &Control, key: &FlowKey, is_v6: bool) -> Option<&'static Slot> {
    at_home(control, key, is_v6).or_else(|| {
        core::hint::cold_path();
        // Only this copy needs a place on the stack.
        let key = *key;
        search(control, &key)
    })
}

/// The slot of `key`, wherever its bucket lists it.
#[inline(never)]
fn search(control: &Control, key: &FlowKey) -> Option<&'static Slot> {
    let (bucket, _) = control.hasher.home(key, key.is_v6());
    // Unlinking leaves holes, so an empty entry does not end the search.
    for entry in INDEX.get(bucket)? {
        let number = entry.get();
        if number != 0
            && let Some(slot) = SLOTS.get(number).filter(|slot| slot.holds(key, key.is_v6()))
        {
            return Some(slot);
        }
    }
    None
}

/// A new slot for `key`, unless the table is full.
#[inline(never)]
pub fn make(control: &Control, key: &FlowKey) -> Option<&'static Slot> {
    let (bucket, home) = control.hasher.home(key, key.is_v6());
    let bucket = INDEX.get(bucket)?;
    let number = take_free_slot(control)?;
    let slot = SLOTS.get(number)?;
    ORDER.get(number)?.clear();
    slot.set_key(key);
    slot.owner.set(Cpu::current().0);
    // Also a barrier: whoever sees the slot in use sees its key.
    let incarnation = slot.incarnation.get();
    slot.incarnation.compare_and_swap(incarnation, incarnation | 1);
    link(bucket, home, number, key);
    Some(slot)
}

#[inline(always)]
fn take_free_slot(control: &Control) -> Option<u32> {
    // Looking first keeps a full table from being hammered with locked instructions.
    if FreeEnds(control.free_ends.get()).available() == 0 {
        return None;
    }
    let ends = FreeEnds(control.free_ends.add(FreeEnds::TAKE));
    if ends.available() == 0 {
        return None;
    }
    Some(FREE.get(ends.head() & control.free_mask.get())?.get() as u32)
}

/// A slot that is not linked still has its packet counted, and is reclaimed like any idle one.
#[inline(always)]
fn link(bucket: &Bucket, home: usize, number: u32, key: &FlowKey) {
    for step in 0..BUCKET_ENTRIES {
        let rival = bucket[(home + step) % BUCKET_ENTRIES].compare_and_swap(0, number);
        if rival == 0 || SLOTS.get(rival).is_some_and(|slot| slot.holds(key, key.is_v6())) {
            return;
        }
    }
    count_miss(Miss::BucketFull, 1);
}
