//! Carries out a verdict and counts the packet.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use roce_common::control::Control;
use roce_common::count::{Concurrent, Exclusive, Outcome};
use roce_common::frame::Frame;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::rewrite;
use roce_common::table::{Cached, Slot};
use roce_common::totals::{MISSES_CELL, Miss};
use roce_common::verdict::Verdict;

use crate::hook::Hook;
use crate::maps::Cpu;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Fate {
    Pass,
    Drop,
}

/// Marking never depends on a slot: without one, only the flow's own counters are left out.
#[inline(always)]
pub fn act(
    hook: impl Hook,
    frame: &mut impl Frame,
    control: &Control,
    packet: &Packet,
    answer: Cached,
    slot: Option<&Slot>,
) -> Fate {
    let cpu = Cpu::current();
    let volume = hook.volume(packet);
    let totals = cpu.totals(answer.cell());
    let own = slot.filter(|slot| slot.owner.get() == cpu.0);

    if let Some(totals) = totals {
        totals.count::<Exclusive>(packet.tos, volume);
    }
    if let Some(slot) = own {
        slot.own.count::<Exclusive>(packet.tos, volume);
    } else if let Some(slot) = slot {
        slot.visiting.count::<Concurrent>(packet.tos, volume);
    }
    if let Some(slot) = slot {
        slot.follow::<Concurrent>(packet, volume);
    }
    if answer.verdict() == Verdict::PASS {
        return Fate::Pass;
    }

    let outcome = enforce(hook, frame, control, packet, answer.verdict());
    if let Some(totals) = totals {
        totals.count_outcome::<Exclusive>(outcome, volume.packets);
    }
    if let Some(slot) = own {
        slot.own.count_outcome::<Exclusive>(outcome, volume.packets);
    } else if let Some(slot) = slot {
        slot.visiting.count_outcome::<Concurrent>(outcome, volume.packets);
    }
    if outcome.dropped { Fate::Drop } else { Fate::Pass }
}

#[inline(always)]
fn enforce(
    hook: impl Hook,
    frame: &mut impl Frame,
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
fn set_tos(hook: impl Hook, frame: &mut impl Frame, packet: &Packet, tos: u8) -> bool {
    let offset = packet.network_offset;
    if packet.key.scope.has(Scope::IPV6) {
        let Some(header) = frame.header(offset) else { return false };
        hook.store(offset, &rewrite::ipv6_with_tos(header, tos), true)
    } else {
        let Some(header) = frame.header(offset) else { return false };
        hook.store(offset, &rewrite::ipv4_with_tos(header, tos), false)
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
