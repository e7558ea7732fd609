//! IPv4 and IPv6.

use super::{LONGEST_DECLARED, Span, Step, header, require};
use crate::frame::{Frame, be16, raw64};
use crate::key::{Addresses, Scope};
use crate::packet::{Class, Packet, ecn};

pub const MAX_EXTENSION_HEADERS: usize = 6;

pub mod protocol {
    pub const HOP_BY_HOP: u8 = 0;
    pub const IPV4: u8 = 4;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const IPV6: u8 = 41;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const GRE: u8 = 47;
    pub const ESP: u8 = 50;
    pub const AUTHENTICATION: u8 = 51;
    pub const DESTINATION: u8 = 60;
    pub const ETHER_IP: u8 = 97;
    pub const L2TP: u8 = 115;
    pub const MPLS: u8 = 137;
    pub const ETHERNET: u8 = 143;
}

pub const V4_LEN: u32 = 20;
pub const V6_LEN: u32 = 40;
const V4_MORE_FRAGMENTS: u16 = 0x2000;
const V4_FRAGMENT_OFFSET: u16 = 0x1fff;
pub const V4_FRAGMENT: u16 = V4_MORE_FRAGMENTS | V4_FRAGMENT_OFFSET;

#[inline(always)]
pub fn v4<F: Frame>(frame: &mut F, offset: u32, packet: &mut Packet) -> Step<Span> {
    let on_wire = frame.wire_len().wrapping_sub(offset);
    let ip = header::<F, 20>(frame, offset, packet)?;
    let fragment = be16::<6, 20>(ip) & V4_FRAGMENT;
    let header_len = u32::from(ip[0] & 0xf) * 4;
    require(ip[0] >> 4 == 4 && header_len >= V4_LEN)?;
    packet.protocol = ip[9];
    let len = match be16::<2, 20>(ip) {
        // BIG TCP leaves the length out, and so does a tunnel around it.
        0 if packet.protocol == protocol::TCP || on_wire > LONGEST_DECLARED => on_wire,
        declared => declared.into(),
    };
    require(len >= header_len && (len <= on_wire || packet.is(Packet::MIRRORED)))?;

    packet.key.addresses = Addresses([raw64::<12, 20>(ip), 0, 0, 0]);
    packet.key.scope.0 &= !Scope::IPV6;
    set_tos(packet, ip[1]);
    note_fragment(packet, fragment & V4_FRAGMENT_OFFSET != 0, fragment != 0);
    Ok(Span { offset: offset + header_len, len: len - header_len })
}

#[inline(always)]
pub fn v6<F: Frame>(frame: &mut F, offset: u32, packet: &mut Packet) -> Step<Span> {
    let on_wire = frame.wire_len().wrapping_sub(offset + V6_LEN);
    let ip = header::<F, 40>(frame, offset, packet)?;
    require(ip[0] >> 4 == 6)?;
    packet.protocol = ip[6];
    let len = match be16::<4, 40>(ip) {
        // BIG TCP leaves the length out, with or without a jumbo option.
        0 if matches!(packet.protocol, protocol::TCP | protocol::HOP_BY_HOP) => on_wire,
        0 if on_wire > LONGEST_DECLARED => on_wire,
        declared => declared.into(),
    };
    require(len <= on_wire || packet.is(Packet::MIRRORED))?;

    packet.key.addresses = Addresses([
        raw64::<8, 40>(ip),
        raw64::<16, 40>(ip),
        raw64::<24, 40>(ip),
        raw64::<32, 40>(ip),
    ]);
    packet.key.scope.0 |= Scope::IPV6;
    set_tos(packet, (be16::<0, 40>(ip) >> 4) as u8);
    Ok(Span { offset: offset + V6_LEN, len })
}

/// Whether the header that `packet.protocol` names lies between IP and the transport.
#[inline(always)]
pub fn has_extension(packet: &Packet) -> bool {
    if packet.key.is_v6() { has_v6_extension(packet) } else { has_v4_extension(packet) }
}

#[inline(always)]
fn has_v4_extension(packet: &Packet) -> bool {
    packet.protocol == protocol::AUTHENTICATION && !packet.is(Packet::LATER_FRAGMENT)
}

#[inline(always)]
fn has_v6_extension(packet: &Packet) -> bool {
    use protocol::{AUTHENTICATION, DESTINATION, FRAGMENT, HOP_BY_HOP, ROUTING};
    matches!(packet.protocol, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION)
        && !packet.is(Packet::LATER_FRAGMENT)
}

#[inline(always)]
pub fn skip_extensions<F: Frame>(frame: &mut F, mut rest: Span, packet: &mut Packet) -> Step<Span> {
    if !packet.key.is_v6() {
        return if has_v4_extension(packet) {
            skip_extension(frame, rest, packet)
        } else {
            Ok(rest)
        };
    }
    for _ in 0..=MAX_EXTENSION_HEADERS {
        if !has_v6_extension(packet) {
            return Ok(rest);
        }
        rest = skip_extension(frame, rest, packet)?;
    }
    Err(Class::TooDeep)
}

/// Skips the one header that `packet.protocol` names.
#[inline(always)]
fn skip_extension<F: Frame>(frame: &mut F, rest: Span, packet: &mut Packet) -> Step<Span> {
    require(rest.len >= 8)?;
    let extension = header::<F, 4>(frame, rest.offset, packet)?;
    let len = match packet.protocol {
        protocol::FRAGMENT => {
            let position = be16::<2, 4>(extension);
            note_fragment(packet, position >> 3 != 0, position & 1 != 0);
            8
        }
        protocol::AUTHENTICATION => {
            packet.traits |= Packet::AUTHENTICATED;
            (u32::from(extension[1]) + 2) * 4
        }
        _ => (u32::from(extension[1]) + 1) * 8,
    };
    require(len <= rest.len)?;
    packet.protocol = extension[0];
    Ok(Span { offset: rest.offset + len, len: rest.len - len })
}

#[inline(always)]
fn set_tos(packet: &mut Packet, tos: u8) {
    packet.tos = if packet.is(Packet::OUTER_CE) { tos | ecn::CE } else { tos };
    packet.traits |= Packet::IP;
}

#[inline(always)]
fn note_fragment(packet: &mut Packet, has_offset: bool, has_more: bool) {
    if has_offset {
        packet.traits |= Packet::LATER_FRAGMENT;
    } else if has_more {
        packet.traits |= Packet::FIRST_FRAGMENT;
    }
}
