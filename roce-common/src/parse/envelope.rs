//! Steps over what lies around a plain packet: VLAN tags, a mirror and an overlay.
//!
//! It uses the full parser's own steps, less those that loop. So it may decline any packet, but
//! never differs from that parser.

use super::{
    ETHERNET_LEN, Layer, Mirrors, Span, Step, V4_LEN, V6_LEN, ethertype, ip, link, network,
    protocol, restore_len, transport, tunnel,
};
use crate::frame::{Bytes, Frame, be16, be32};
use crate::key::Scope;
use crate::packet::{Class, Packet, ROCE_PORT, ecn};
use crate::plain::{self, Handler, Plain};

pub enum Contents {
    /// What may be a plain packet.
    Flow(Envelope),
    /// What may be a tunnel. See [`Envelope::deeper`].
    Tunnel(Envelope),
    /// Neither RoCE nor TCP. The packet is parsed in full.
    Other,
}

/// All that the headers before the innermost IP header have to say.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Envelope {
    scope: Scope,
    len: u32,
    /// The most that the packet inside may declare, with an Ethernet header before it.
    room: u32,
    ethertype: u16,
    /// How much later the IP header starts than in a bare frame. One byte, so that the verifier
    /// knows a bound.
    shift: u8,
    /// The innermost Ethernet header and its tags.
    link_len: u8,
    traits: u8,
    pcp: u8,
    tags: u8,
    stripped_len: u8,
}

// A global function gets it by pointer, and before Linux 6.3 the verifier wants every byte written.
const _: () = assert!(size_of::<Envelope>() == 24, "an envelope must have no hidden padding");

/// Opens an Ethernet frame, given an [arriving](Packet::arriving) packet. `None` asks for the full
/// parser.
#[inline(always)]
pub fn open<F: Frame>(frame: &mut F, mirrors: Mirrors, packet: &mut Packet) -> Option<Contents> {
    packet.len = frame.wire_len();
    if mirrors == Mirrors::Everything {
        packet.traits |= Packet::MIRRORED;
    }
    let outer = link(frame, Layer::ETHERNET, packet).ok()?;
    let transport = Transport::of(frame, outer)?;
    if transport.is_flow() {
        return Envelope::new(frame, Layer::ETHERNET, outer, packet).map(Contents::Flow);
    }
    // Entering it here would have the verifier follow each tunnel behind each set of tags.
    if transport.is_tunnel(mirrors) {
        return Envelope::new(frame, Layer::ETHERNET, outer, packet).map(Contents::Tunnel);
    }
    let payload = match whole_payload(frame, outer, packet) {
        Ok(payload) => payload,
        Err(class) => return (class == Class::Other).then_some(Contents::Other),
    };
    restore_len(payload.offset + payload.len, packet);
    let is_other = match packet.protocol {
        // The port may have lain behind IP options.
        protocol::UDP => {
            transport::udp(frame, payload, packet).is_ok()
                && packet.dst_port != ROCE_PORT
                && !tunnel::is_overlay_port(packet.dst_port)
        }
        protocol::IPV4 | protocol::IPV6 | protocol::ETHERNET => false,
        _ => true,
    };
    is_other.then_some(Contents::Other)
}

/// A quick look at where a plain packet has its protocol and port.
#[derive(Clone, Copy, Default)]
struct Transport {
    protocol: u8,
    port: u16,
}

impl Transport {
    #[inline(always)]
    fn of(frame: &mut impl Bytes, ip: Layer) -> Option<Self> {
        const V4_PORT: usize = V4_LEN as usize + 2;
        const V6_PORT: usize = V6_LEN as usize + 2;
        Some(match ip.kind {
            ethertype::IPV4 => {
                let headers = frame.header::<24>(ip.offset)?;
                Self { protocol: headers[9], port: be16::<V4_PORT, 24>(headers) }
            }
            ethertype::IPV6 => {
                let headers = frame.header::<44>(ip.offset)?;
                Self { protocol: headers[6], port: be16::<V6_PORT, 44>(headers) }
            }
            _ => Self::default(),
        })
    }

    #[inline(always)]
    fn is_flow(self) -> bool {
        self.protocol == protocol::TCP || self.protocol == protocol::UDP && self.port == ROCE_PORT
    }

    #[inline(always)]
    fn is_tunnel(self, mirrors: Mirrors) -> bool {
        self.protocol == protocol::GRE && mirrors != Mirrors::Opaque
            || self.protocol == protocol::UDP && tunnel::is_overlay_port(self.port)
    }
}

const DECLINED: Class = Class::TooDeep;

/// What follows an IP header that has no extension and is no fragment's.
#[inline(always)]
fn whole_payload<F: Frame>(frame: &mut F, outer: Layer, packet: &mut Packet) -> Step<Span> {
    let payload = network(frame, outer, packet)?;
    if ip::has_extension(packet) || packet.is(Packet::FIRST_FRAGMENT | Packet::LATER_FRAGMENT) {
        return Err(DECLINED);
    }
    Ok(payload)
}

/// `start` is where the link header before the `payload`'s IP header lies.
#[inline(always)]
fn enter_tunnel<F: Frame>(
    frame: &mut F,
    start: u32,
    payload: Span,
    mirrors: Mirrors,
    packet: &mut Packet,
) -> Step<Layer> {
    restore_len(payload.offset - start + payload.len, packet);
    match packet.protocol {
        protocol::GRE if mirrors != Mirrors::Opaque => tunnel::mirror(frame, payload, packet),
        protocol::UDP => {
            let payload = transport::udp(frame, payload, packet)?;
            tunnel::overlay(frame, payload, packet)
        }
        _ => Err(DECLINED),
    }
}

impl Envelope {
    /// The commonest: one 802.1Q tag. All its offsets are constants.
    #[inline(always)]
    pub fn one_tag(frame: &mut impl Frame, mut packet: Packet) -> Option<Self> {
        let header = frame.header::<18>(0)?;
        if be16::<12, 18>(header) != ethertype::VLAN || !packet.push_tag(be16::<14, 18>(header)) {
            return None;
        }
        let ip = Layer { kind: be16::<16, 18>(header), offset: ETHERNET_LEN + 4 };
        packet.len = frame.wire_len();
        Self::new(frame, Layer::ETHERNET, ip, &packet)
    }

    /// The next commonest: one tunnel in IPv4 that has no tag, option or fragment. The tunnel's header
    /// is then at a constant offset.
    #[inline(always)]
    pub fn one_tunnel(
        frame: &mut impl Frame,
        mirrors: Mirrors,
        mut packet: Packet,
    ) -> Option<Self> {
        const PAYLOAD: u32 = ETHERNET_LEN + V4_LEN;
        packet.len = frame.wire_len();
        let headers = frame.header::<38>(0)?;
        if headers[23] != protocol::GRE && !tunnel::is_overlay_port(be16::<36, 38>(headers)) {
            return None;
        }
        let len = u32::from(be16::<16, 38>(headers)).checked_sub(V4_LEN)?;
        let is_plain = be32::<12, 38>(headers) >> 8 == u32::from(ethertype::IPV4) << 8 | 0x45
            && be16::<20, 38>(headers) & ip::V4_FRAGMENT == 0
            && PAYLOAD + len <= packet.len;
        if !is_plain {
            return None;
        }
        (packet.tos, packet.protocol) = (headers[15], headers[23]);
        if mirrors == Mirrors::Everything {
            packet.traits |= Packet::MIRRORED;
        }
        let payload = Span { offset: PAYLOAD, len };
        let inside = enter_tunnel(frame, 0, payload, mirrors, &mut packet).ok()?;
        Self::inside(frame, inside, &mut packet)
    }

    #[inline(always)]
    pub fn is_tunnelled(&self) -> bool {
        self.scope.has(Scope::TUNNELLED)
    }

    /// The envelope of what lies in a tunnel, if that is what this one holds.
    #[inline(always)]
    pub fn deeper(&self, frame: &mut impl Frame, mirrors: Mirrors) -> Option<Self> {
        let ip = Layer { kind: self.ethertype, offset: ETHERNET_LEN + u32::from(self.shift) };
        let Self { len, traits, pcp, tags, stripped_len, .. } = *self;
        let packet = &mut Packet { len, traits, pcp, tags, stripped_len, ..self.arriving(0) };
        let start = ip.offset - u32::from(self.link_len);
        let payload = whole_payload(frame, ip, packet).ok()?;
        let inside = enter_tunnel(frame, start, payload, mirrors, packet).ok()?;
        Self::inside(frame, inside, packet)
    }

    #[inline(always)]
    fn inside(frame: &mut impl Frame, tunnel: Layer, packet: &mut Packet) -> Option<Self> {
        let inner = link(frame, tunnel, packet).ok()?;
        Self::new(frame, tunnel, inner, packet)
    }

    #[inline(always)]
    fn new(frame: &impl Frame, link: Layer, ip: Layer, packet: &Packet) -> Option<Self> {
        let shift = u8::try_from(ip.offset - ETHERNET_LEN).ok()?;
        let on_wire = frame.wire_len().saturating_sub(shift.into());
        Some(Self {
            scope: Scope(packet.key.scope.0 & !Scope::IPV6),
            len: packet.len,
            room: if packet.is(Packet::MIRRORED) { u32::MAX } else { on_wire },
            ethertype: ip.kind,
            shift,
            link_len: (ip.offset - link.offset) as u8,
            traits: packet.traits,
            pcp: packet.pcp,
            tags: packet.tags,
            stripped_len: packet.stripped_len,
        })
    }

    /// [`plain::recognise`], for what is inside.
    #[inline(always)]
    pub fn recognise<H: Handler>(&self, frame: &mut impl Bytes, handler: H) -> Option<H::Output> {
        let shifted = &mut Shifted { frame, by: self.shift.into() };
        plain::recognise_as(self.ethertype, shifted, handler)
    }

    /// The packet inside, as it arrives on `interface`.
    #[inline(always)]
    pub fn arriving(&self, interface: u32) -> Packet {
        Packet::arriving(interface, self.scope)
    }

    /// [`Plain::fill`], for what is inside.
    #[inline(always)]
    pub fn fill(&self, plain: Plain<'_>, packet: &mut Packet) -> Option<()> {
        let declared = plain.declared_end()? - ETHERNET_LEN + u32::from(self.link_len);
        packet.traits = self.traits;
        packet.pcp = self.pcp;
        packet.tags = self.tags;
        packet.stripped_len = self.stripped_len;
        packet.len = self.room;
        plain.fill(packet)?;
        packet.len = self.len;
        restore_len(declared, packet);
        packet.network_offset += u32::from(self.shift);
        packet.payload_offset += u32::from(self.shift);
        if packet.is(Packet::OUTER_CE) {
            packet.tos |= ecn::CE;
        }
        Some(())
    }
}

struct Shifted<'a, B> {
    frame: &'a mut B,
    by: u32,
}

impl<B: Bytes> Bytes for Shifted<'_, B> {
    #[inline(always)]
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        self.frame.header(self.by + offset)
    }
}
