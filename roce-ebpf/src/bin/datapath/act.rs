//! Carries out a verdict and counts the packet.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use roce_common::control::Control;
use roce_common::count::{Concurrent, Exclusive, Outcome, Volume};
use roce_common::follow::Follow;
use roce_common::frame::Bytes;
use roce_common::packet::Packet;
use roce_common::rewrite;
use roce_common::table::{Slot, Stamp};
use roce_common::totals::{MISSES_CELL, Miss};
use roce_common::verdict::Verdict;

use crate::hook::Hook;
use crate::maps::Cpu;
use crate::strays;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Fate {
    Pass = 1,
    Drop,
}

/// Counts a packet in its flow, if that has a slot, and in a cell of the totals.
#[inline(always)]
pub fn count(
    packet: &Packet,
    volume: Volume,
    outcome: Outcome,
    cell: u32,
    slot: Option<&Slot>,
) -> Fate {
    if let Some(slot) = slot {
        let stray = || strays::follow(slot, packet.psn, volume.packets as u32);
        slot.follow::<Concurrent>(packet, volume, stray);
    }
    let cpu = Cpu::current();
    match slot {
        Some(slot) if slot.owner.get() == cpu.0 => {
            slot.own.count::<Exclusive>(packet.tos, volume, outcome)
        }
        Some(slot) => {
            core::hint::cold_path();
            slot.visiting.count::<Concurrent>(packet.tos, volume, outcome);
        }
        None => {}
    }
    if let Some(totals) = cpu.totals(cell) {
        totals.count::<Exclusive>(packet.tos, volume, outcome);
    }
    if outcome.dropped { Fate::Drop } else { Fate::Pass }
}

/// Keeps a mirror's copy out of the stack, where that was asked for. It is not counted as dropped.
#[inline(always)]
pub fn consume<H: Hook>(stamp: Stamp, packet: &Packet, fate: Fate) -> Fate {
    let is_consumed = H::IS_XDP && stamp.has(Stamp::CONSUMES) && packet.is_consumable();
    if is_consumed { Fate::Drop } else { fate }
}

/// Carries out a verdict. It needs no slot, so marking goes on when the table is full.
#[inline(always)]
pub fn enforce(
    hook: impl Hook,
    frame: &mut impl Bytes,
    control: &Control,
    packet: &Packet,
    verdict: Verdict,
) -> Outcome {
    let mut outcome = Outcome { mismarked: verdict.is_mismarked(), ..Outcome::default() };
    let tos = verdict.tos_for(packet);
    if verdict.drops() {
        outcome.dropped = has_lease(control);
    } else if tos != packet.tos {
        outcome.rewritten = set_tos(hook, frame, packet, tos);
        if !outcome.rewritten {
            count_miss(Miss::RewriteFailed, 1);
        }
    }
    outcome
}

#[inline(always)]
pub fn set_tos(hook: impl Hook, frame: &mut impl Bytes, packet: &Packet, tos: u8) -> bool {
    let offset = packet.network_offset;
    if packet.key.is_v6() {
        let Some(header) = frame.header(offset) else { return false };
        let (old, new) = (u16::from_ne_bytes(*header), rewrite::ipv6_with_tos(header, tos));
        let is_stored = hook.store(offset, &new);
        if is_stored {
            hook.correct_sum(old, new);
        }
        is_stored
    } else {
        let Some(header) = frame.header(offset) else { return false };
        hook.store(offset, &rewrite::ipv4_with_tos(header, tos))
    }
}

#[inline(always)]
fn has_lease(control: &Control) -> bool {
    let deadline = control.lease_ns.get();
    // SAFETY: the helper takes no arguments and cannot fail.
    deadline == 0 || unsafe { bpf_ktime_get_ns() } < deadline
}

#[inline(always)]
pub fn count_miss(miss: Miss, packets: u64) {
    if let Some(misses) = Cpu::current().totals(MISSES_CELL) {
        misses.packets[miss as usize].add_exclusive(packets);
    }
}
