//! The path that handles any packet.
//!
//! Its steps are separate functions that talk through [`Scratch`], which keeps each small for the
//! verifier and all of them out of the fast path's registers.

use aya_log_ebpf::debug;
use roce_common::cm::{LOG_ENTRIES, Message};
use roce_common::control::{Bank, Control, Link};
use roce_common::key::Scope;
use roce_common::packet::{Class, Packet, tcp};
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::table::{Cached, Stamp};
use roce_common::totals::{CELL_PROBES, CellKey, Miss};
use roce_common::verdict::Verdict;

use crate::act::{Fate, act, count_miss};
use crate::flows;
use crate::hook::{Copying, Hook};
use crate::maps::{CONTROL, LINKS, SCRATCH, Scratch};

#[inline(never)]
pub fn process(hook: impl Hook) -> Fate {
    let (Some(control), Some(scratch)) = (CONTROL.get(0), SCRATCH.get_ptr_mut(0)) else {
        return Fate::Pass;
    };
    // SAFETY: the value is this CPU's own, and no other run can start on it before this one ends.
    let scratch = unsafe { &mut *scratch };
    // Read once, so that a packet is judged by one policy even while it is being swapped.
    let stamp = Stamp(control.stamp.get());
    let bank = &control.banks[stamp.bank()];

    arrive(hook, stamp, scratch);
    dissect(hook, bank, scratch);
    let mut slot = None;
    if scratch.packet.class.has_flow() {
        if scratch.packet.is_management() {
            log_connection(hook, control, scratch);
        }
        slot = flows::find_or_make(control, &scratch.packet.key);
        if slot.is_none() {
            count_miss(Miss::TableFull, hook.volume(&scratch.packet).packets);
        }
    } else if scratch.packet.class == Class::Malformed {
        explain_malformed(hook, &scratch.packet);
    }

    let packet = &scratch.packet;
    let question = stamp.question(packet, || hook.cgroup());
    let mut answer = Cached(slot.map_or(0, |slot| slot.cache_for(packet).get()));
    if !answer.answers(question) || packet.tcp_flags & tcp::SYN != 0 {
        answer = question.answered(judge(hook, bank, scratch), totals_cell(control, packet));
        if let Some(slot) = slot {
            slot.note(packet);
            slot.cache_for(packet).set(answer.0);
        }
    }
    let frame = &mut Copying::new(hook, &mut scratch.header);
    act(hook, frame, control, &scratch.packet, answer, slot)
}

#[inline(never)]
fn arrive(hook: impl Hook, stamp: Stamp, scratch: &mut Scratch) {
    scratch.packet = hook.arriving();
    // Interface 0 stands for those that are not listed, such as a bond's members under XDP.
    let link = LINKS
        .get_ptr(Link::key(stamp.bank(), scratch.packet.key.interface))
        .or_else(|| LINKS.get_ptr(Link::key(stamp.bank(), 0)));
    // SAFETY: a hash map's value stays valid until the run ends.
    scratch.link = link.map_or_else(Link::default, |link| unsafe { *link });
}

#[inline(never)]
fn dissect(hook: impl Hook, bank: &Bank, scratch: &mut Scratch) {
    let mut first = Layer::ETHERNET;
    if scratch.link.is_raw_ip != 0 {
        first = Layer::RAW_IP;
        scratch.packet.key.scope.0 |= Scope::RAW_IP;
    }
    let mirrors = if bank.unwrap_mirrors.get() == 0 { Mirrors::Opaque } else { Mirrors::Unwrap };
    parse(&mut Copying::new(hook, &mut scratch.header), first, mirrors, &mut scratch.packet);
}

#[inline(never)]
fn judge(hook: impl Hook, bank: &Bank, scratch: &Scratch) -> Verdict {
    let rule = bank.rules.first_match(&scratch.packet, &scratch.link.rules, &hook);
    bank.rules.judge(&scratch.packet, rule)
}

#[inline(never)]
fn totals_cell(control: &Control, packet: &Packet) -> u32 {
    let key = CellKey::of(packet);
    for attempt in 0..CELL_PROBES {
        let cell = key.probe(attempt);
        let Some(word) = control.cells.get(cell as usize) else { break };
        let mut holder = word.get();
        if holder == 0 {
            holder = word.compare_and_swap(0, key.0);
        }
        if holder == 0 || holder == key.0 {
            return cell;
        }
    }
    packet.class as u32
}

#[inline(never)]
fn log_connection(hook: impl Hook, control: &Control, scratch: &mut Scratch) {
    let frame = &mut Copying::new(hook, &mut scratch.header);
    if let Some(message) = Message::parse(frame, &scratch.packet) {
        let position = control.cm_logged.add(1);
        control.cm_log[position as usize % LOG_ENTRIES].write(
            position,
            &scratch.packet.key,
            message,
        );
    }
}

/// Without `-v` the loader turns logging off, and the verifier removes this as dead code.
#[inline(never)]
fn explain_malformed(hook: impl Hook, packet: &Packet) {
    debug!(
        &hook,
        "malformed packet on interface {}: {} bytes, EtherType 0x{:x}, IP protocol {}",
        packet.key.interface,
        packet.len,
        packet.ethertype,
        packet.protocol
    );
}
