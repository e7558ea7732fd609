//! Overlays (VXLAN, Geneve, IP in IP, SRv6) and mirrors (GRE, ERSPAN).

use super::{Layer, Span, Step, ethertype, header, protocol, require};
use crate::frame::{Frame, be16, be32};
use crate::key::Scope;
use crate::packet::{Class, Packet, ecn};

pub mod port {
    pub const VXLAN: u16 = 4789;
    pub const LINUX_VXLAN: u16 = 8472;
    pub const GENEVE: u16 = 6081;
    pub const PSP: u16 = 1000;
    pub const L2TP: u16 = 1701;
    pub const GTP: u16 = 2152;
    pub const IPSEC: u16 = 4500;
    pub const GRE: u16 = 4754;
    pub const VXLAN_GPE: u16 = 4790;
    pub const MPLS: u16 = 6635;
    pub const WIREGUARD: u16 = 51820;
}

/// Whether a packet that the parser did not look into is a tunnel's, and so may carry RoCE.
#[inline(always)]
pub fn may_carry_roce(packet: &Packet) -> bool {
    is_ip_tunnel(packet) || packet.is(Packet::AUTHENTICATED)
}

/// Whether the parser stopped at a tunnel, so that nothing is known of what is inside.
#[inline(always)]
pub fn is_unread_tunnel(packet: &Packet) -> bool {
    let is_link_tunnel = matches!(packet.ethertype, ethertype::MPLS | ethertype::MACSEC);
    packet.class == Class::Other && (is_link_tunnel || is_ip_tunnel(packet))
}

#[inline(always)]
fn is_ip_tunnel(packet: &Packet) -> bool {
    use protocol::{ESP, ETHER_IP, ETHERNET, GRE, IPV4, IPV6, L2TP, MPLS, UDP};
    match packet.protocol {
        IPV4 | IPV6 | GRE | ESP | ETHER_IP | L2TP | MPLS | ETHERNET => true,
        UDP => is_tunnel_port(packet.dst_port),
        _ => false,
    }
}

#[inline(always)]
fn is_tunnel_port(number: u16) -> bool {
    use port::*;
    matches!(
        number,
        VXLAN
            | LINUX_VXLAN
            | VXLAN_GPE
            | GENEVE
            | PSP
            | L2TP
            | GTP
            | IPSEC
            | GRE
            | MPLS
            | WIREGUARD
    )
}

#[inline(always)]
pub fn is_overlay_port(number: u16) -> bool {
    matches!(number, port::VXLAN | port::LINUX_VXLAN | port::GENEVE)
}

const OVERLAY_LEN: u32 = 8;
const VXLAN_HAS_VNI: u8 = 0x08;

const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const GRE_ROUTING_OR_VERSION: u16 = 0x4007;
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
/// SONiC's default on NVIDIA Spectrum (sonic-swss, orchagent/mirrororch.cpp), and the bytes that
/// its tests expect before the frame (sonic-mgmt, tests/everflow/everflow_test_utilities.py).
const SPECTRUM_MIRROR: u16 = 0x8949;
const SPECTRUM_HEADER_LEN: u32 = 22;

#[inline(always)]
pub fn overlay<F: Frame>(frame: &mut F, payload: Span, packet: &mut Packet) -> Step<Layer> {
    // Anyone may use these ports, so what does not look like a tunnel is just other traffic.
    if !is_overlay_port(packet.dst_port) || payload.len < OVERLAY_LEN {
        return Err(Class::Other);
    }
    let tunnel = header::<F, 8>(frame, payload.offset, packet)?;
    let mut inner = Layer { kind: ethertype::ETHERNET, offset: payload.offset + OVERLAY_LEN };
    if packet.dst_port == port::GENEVE {
        let kind = be16::<2, 8>(tunnel);
        if tunnel[0] >> 6 != 0 || !carries_ip(kind) {
            return Err(Class::Other);
        }
        inner = Layer { kind, offset: inner.offset + u32::from(tunnel[0] & 0x3f) * 4 };
    } else if tunnel[0] & VXLAN_HAS_VNI == 0 {
        return Err(Class::Other);
    }
    let vni = be32::<4, 8>(tunnel) >> 8;
    enter_overlay(packet)?;
    packet.key.scope = packet.key.scope.with_vni(vni);
    Ok(inner)
}

/// A tunnel with no header of its own: IP in IP, and SRv6 once its routing header is skipped.
#[inline(always)]
pub fn bare(kind: u16, payload: Span, packet: &mut Packet) -> Step<Layer> {
    enter_overlay(packet)?;
    Ok(Layer { kind, offset: payload.offset })
}

#[inline(always)]
pub fn mirror<F: Frame>(frame: &mut F, payload: Span, packet: &mut Packet) -> Step<Layer> {
    require(payload.len >= 4)?;
    let gre = header::<F, 4>(frame, payload.offset, packet)?;
    let (flags, kind) = (be16::<0, 4>(gre), be16::<2, 4>(gre));
    if flags & GRE_ROUTING_OR_VERSION != 0 {
        return Err(Class::Other);
    }
    let optional = |flag: u16| if flags & flag == 0 { 0 } else { 4 };
    let offset =
        payload.offset + 4 + optional(GRE_CHECKSUM) + optional(GRE_KEY) + optional(GRE_SEQUENCE);
    let inner = match kind {
        // Type I has neither a sequence number nor a header of its own.
        ERSPAN_I_OR_II => {
            Layer { kind: ethertype::ETHERNET, offset: offset + 2 * optional(GRE_SEQUENCE) }
        }
        ERSPAN_III => erspan_iii(frame, offset, packet)?,
        SPECTRUM_MIRROR => {
            Layer { kind: ethertype::ETHERNET, offset: offset + SPECTRUM_HEADER_LEN }
        }
        _ if carries_ip(kind) => Layer { kind, offset },
        _ => return Err(Class::Other),
    };
    // The tags and marks so far belong to the way from the switch to us, not to the original.
    packet.traits &= !(Packet::OUTER_CE | Packet::OVERLAID);
    enter(packet, Packet::MIRRORED)?;
    packet.key.scope.0 &= Scope::INGRESS | Scope::EGRESS | Scope::RAW_IP | Scope::TUNNELLED;
    packet.pcp = 0;
    packet.stripped_len = 0;
    packet.len = (payload.offset + payload.len).saturating_sub(inner.offset);
    Ok(inner)
}

#[inline(always)]
fn erspan_iii<F: Frame>(frame: &mut F, offset: u32, packet: &Packet) -> Step<Layer> {
    let last_word = be16::<10, 12>(header(frame, offset, packet)?);
    let kind = match last_word >> 10 & 0x1f {
        0 => ethertype::ETHERNET,
        2 => ethertype::ANY_IP,
        _ => return Err(Class::Other),
    };
    let platform_header = u32::from(last_word & 1) * 8;
    Ok(Layer { kind, offset: offset + 12 + platform_header })
}

#[inline(always)]
fn carries_ip(kind: u16) -> bool {
    matches!(kind, ethertype::ETHERNET | ethertype::IPV4 | ethertype::IPV6)
}

/// The tunnel's far end hands a CE mark on to the inner packet (RFC 6040).
#[inline(always)]
fn enter_overlay(packet: &mut Packet) -> Step<()> {
    let outer_ce = if packet.ecn() == ecn::CE { Packet::OUTER_CE } else { 0 };
    enter(packet, Packet::OVERLAID | outer_ce)
}

/// Forgets the outer IP header.
#[inline(always)]
fn enter(packet: &mut Packet, traits: u8) -> Step<()> {
    // Lengths inside a fragmented overlay point past the fragment; a mirror's may do so anyway.
    if packet.is(Packet::FIRST_FRAGMENT) && traits & Packet::MIRRORED == 0 {
        return Err(Class::Other);
    }
    packet.traits &= !(Packet::IP | Packet::FIRST_FRAGMENT | Packet::AUTHENTICATED);
    packet.traits |= traits;
    packet.key.scope.0 |= Scope::TUNNELLED;
    (packet.tos, packet.tags, packet.protocol, packet.dst_port) = (0, 0, 0, 0);
    Ok(())
}
