//! The path that handles any packet.

use aya_log_ebpf::debug;
use roce_common::cm::{LOG_ENTRIES, Message};
use roce_common::control::Control;
use roce_common::follow::Follow;
use roce_common::packet::{Class, Packet, tcp};
use roce_common::parse::is_unread_tunnel;
use roce_common::table::{Cached, Stamp};
use roce_common::totals::{CELL_PROBES, CellKey, Miss};

use crate::act::{Fate, consume, count, count_miss, enforce};
use crate::flows;
use crate::hook::{Copying, Hook};
use crate::maps::{CONTROL, SCRATCH, UNIDENTIFIED};
use crate::steps::{self, Steps};

#[cold]
#[inline(never)]
pub fn process<H: Steps>(hook: H) -> Fate {
    let (Some(control), Some(scratch)) = (CONTROL.get(0), SCRATCH.get_ptr_mut(0)) else {
        return Fate::Pass;
    };
    // Read once, so that a packet is judged by one policy even while it is being swapped.
    let stamp = Stamp(control.stamp.get());
    if steps::dissect(hook, stamp).is_none() {
        return Fate::Pass;
    }
    // SAFETY: the value is this CPU's own, and no other run can start on it before this one ends.
    // From here on the packet is only read, and the buffer is used by nothing else.
    let (packet, buffer) = unsafe { (&(*scratch).packet, &mut (*scratch).header) };

    let mut slot = None;
    if packet.class.has_flow() {
        if packet.is_management() {
            log_connection(hook, control, packet, buffer);
        }
        slot = flows::find(control, &packet.key, packet.key.is_v6())
            .or_else(|| flows::make(control, &packet.key));
        if slot.is_none() {
            count_miss(Miss::TableFull, hook.volume(packet).packets);
        }
    } else if packet.class == Class::Malformed {
        explain_malformed(hook, packet);
    } else {
        count_unread_tunnel(hook, packet);
    }

    let question = stamp.question(packet, || hook.cgroup());
    let mut answer = Cached(slot.map_or(0, |slot| slot.cache_for(packet).get()));
    if !answer.answers(question) || packet.tcp_flags & tcp::SYN != 0 {
        let judgement = hook.judge(stamp);
        answer = question.answered(judgement.verdict(), totals_cell(control, packet));
        if judgement.is_unidentified() {
            count_unidentified();
            // The flow's next packet asks again, so it gets its class as soon as that is known.
            answer = answer.expired();
        }
        if let Some(slot) = slot {
            slot.note(packet);
            slot.cache_for(packet).set(answer.0);
        }
    }
    let frame = &mut Copying::new(hook, buffer);
    let outcome = enforce(hook, frame, control, packet, answer.verdict());
    let fate = count(packet, hook.volume(packet), outcome, answer.cell(), slot);
    consume::<H>(stamp, packet, fate)
}

#[inline(never)]
fn count_unread_tunnel(hook: impl Hook, packet: &Packet) {
    if is_unread_tunnel(packet) {
        count_miss(Miss::UnreadTunnel, hook.volume(packet).packets);
    }
}

#[inline(never)]
fn count_unidentified() {
    if let Some(unidentified) = UNIDENTIFIED.get(0) {
        unidentified.packets.add(1);
    }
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
fn log_connection(hook: impl Hook, control: &Control, packet: &Packet, buffer: &mut [u8; 40]) {
    let frame = &mut Copying::new(hook, buffer);
    if let Some(message) = Message::parse(frame, packet) {
        let position = control.cm_logged.add(1);
        control.cm_log[position as usize % LOG_ENTRIES].write(position, &packet.key, message);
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
