//! Reads RoCE whose payload a switch has cut off, in place of dropping it.
//!
//! Such a packet keeps its UDP length (OCP MRC 1.0, 7.5.5.2), so the parser takes it for malformed.

use roce_common::frame::Captured;
use roce_common::packet::{Class, Packet};
use roce_common::parse::{Layer, Mirrors, parse};
use roce_model::flows::{Trimmed, mrc};

/// Counts a malformed `packet` if it was trimmed, and gives MRC's the place in its flow.
#[cold]
pub fn recover(frame: Captured<'_>, packet: &mut Packet, trimmed: &mut Trimmed) {
    let Some(whole) = without_lengths(frame, *packet) else { return };
    if !mrc::has_opcode(whole.opcode) {
        trimmed.other += 1;
        return;
    }
    // A NACK takes over the UDP length of the trimmed packet that it answers (7.5.5.6).
    trimmed.mrc += u64::from(whole.opcode != mrc::NACK);
    *packet = whole;
}

/// The packet, if it is RoCE once the lengths that trimming leaves as they were are excused.
fn without_lengths(mut frame: Captured<'_>, malformed: Packet) -> Option<Packet> {
    // A switch mends the length of the outer IP header, and need not know of one in a tunnel.
    if malformed.is(Packet::OVERLAID) {
        frame.wire_len = frame.wire_len.saturating_add(u16::MAX.into());
    }
    // The parser lets a first fragment be shorter than its UDP length.
    let mut packet = Packet { traits: malformed.traits | Packet::FIRST_FRAGMENT, ..malformed };
    let innermost = Layer::after(malformed.network_offset, malformed.ethertype);
    parse(&mut frame, innermost, Mirrors::Opaque, &mut packet);
    let traits = packet.traits & !Packet::FIRST_FRAGMENT;
    (packet.class == Class::Roce).then_some(Packet { traits, len: malformed.len, ..packet })
}
