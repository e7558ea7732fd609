//! The packet parser.
//!
//! Each layer fills in its part of a [`Packet`] and says what comes next.

mod envelope;
mod ip;
mod transport;
mod tunnel;

pub use envelope::{Contents, Envelope, open};
pub use ip::{MAX_EXTENSION_HEADERS, protocol};
pub(crate) use ip::{V4_LEN, V6_LEN};
pub(crate) use transport::{AETH_LEN, BTH_LEN, ICRC_LEN, TCP_LEN, UDP_LEN};
pub use tunnel::{is_unread_tunnel, may_carry_roce, port};

use crate::frame::{Frame, be16};
use crate::packet::{Class, Packet};

/// A mirror around an overlay is as deep as fabrics go.
pub const MAX_TUNNELS: usize = 2;
pub const ETHERNET_LEN: u32 = 14;
/// The most that the length fields of IP and UDP can say.
const LONGEST_DECLARED: u32 = 0xffff;

pub mod ethertype {
    pub const IPV4: u16 = 0x0800;
    pub const IPV6: u16 = 0x86dd;
    pub const VLAN: u16 = 0x8100;
    pub const QINQ: u16 = 0x88a8;
    pub const LEGACY_QINQ: u16 = 0x9100;
    pub const ROCE_V1: u16 = 0x8915;
    pub const MAC_CONTROL: u16 = 0x8808;
    pub const LLDP: u16 = 0x88cc;
    pub const MPLS: u16 = 0x8847;
    pub const MACSEC: u16 = 0x88e5;
    /// A whole Ethernet frame follows.
    pub const ETHERNET: u16 = 0x6558;
    /// IPv4 or IPv6 follows, told apart by the version. On the wire this value is a length.
    pub(super) const ANY_IP: u16 = 1;
}

/// The header to read next, and where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    kind: u16,
    offset: u32,
}

impl Layer {
    pub const ETHERNET: Self = Self { kind: ethertype::ETHERNET, offset: 0 };
    pub const RAW_IP: Self = Self { kind: ethertype::ANY_IP, offset: 0 };

    /// What follows a link header of `len` bytes that names `ethertype`.
    pub fn after(len: u32, ethertype: u16) -> Self {
        Self { kind: if ethertype == ethertype::ANY_IP { 0 } else { ethertype }, offset: len }
    }
}

/// Whether to look inside GRE and ERSPAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mirrors {
    Opaque,
    Unwrap,
    /// Also take every frame for a switch's copy, which may be shorter than it says.
    Everything,
}

/// How a layer ends: `Ok` with the next one, or `Err` with the packet's class.
type Step<T> = Result<T, Class>;

/// Parses `frame` from `first` on into `packet`, which comes from [`Packet::arriving`].
#[inline(always)]
pub fn parse<F: Frame>(frame: &mut F, first: Layer, mirrors: Mirrors, packet: &mut Packet) {
    packet.len = frame.wire_len();
    let mut layer = first;
    for _ in 0..=MAX_TUNNELS {
        if !advance(frame, &mut layer, mirrors, packet) {
            break;
        }
    }
}

/// One round of [`parse`]. True if it found a tunnel, and `layer` is now the inside of that.
#[inline(always)]
pub fn advance<F: Frame>(
    frame: &mut F,
    layer: &mut Layer,
    mirrors: Mirrors,
    packet: &mut Packet,
) -> bool {
    if mirrors == Mirrors::Everything {
        packet.traits |= Packet::MIRRORED;
    }
    let step = one_layer(frame, *layer, mirrors, packet).map(|inner| *layer = inner);
    packet.class = step.err().unwrap_or(Class::TooDeep);
    step.is_ok()
}

/// A part of the frame, as the header before it declares it.
#[derive(Clone, Copy)]
struct Span {
    offset: u32,
    len: u32,
}

/// Reads one Ethernet, IP and transport header. `Ok` is the inside of a tunnel.
#[inline(always)]
fn one_layer<F: Frame>(
    frame: &mut F,
    layer: Layer,
    mirrors: Mirrors,
    packet: &mut Packet,
) -> Step<Layer> {
    let ip = link(frame, layer, packet)?;
    let payload = network(frame, ip, packet)?;
    let payload = ip::skip_extensions(frame, payload, packet)?;
    restore_len(payload.offset - layer.offset + payload.len, packet);
    if packet.is(Packet::LATER_FRAGMENT) {
        return Err(Class::Other);
    }
    match packet.protocol {
        protocol::TCP => Err(transport::tcp(frame, payload, packet)?),
        protocol::UDP => {
            let payload = transport::udp(frame, payload, packet)?;
            if packet.dst_port == crate::packet::ROCE_PORT {
                return Err(transport::roce(frame, payload, packet)?);
            }
            tunnel::overlay(frame, payload, packet)
        }
        protocol::IPV4 => tunnel::bare(ethertype::IPV4, payload, packet),
        protocol::IPV6 => tunnel::bare(ethertype::IPV6, payload, packet),
        protocol::ETHERNET => tunnel::bare(ethertype::ETHERNET, payload, packet),
        protocol::GRE if mirrors != Mirrors::Opaque => tunnel::mirror(frame, payload, packet),
        _ => Err(Class::Other),
    }
}

/// Reads the IP header, up to any extension.
#[inline(always)]
fn network<F: Frame>(frame: &mut F, layer: Layer, packet: &mut Packet) -> Step<Span> {
    packet.ethertype = layer.kind;
    packet.network_offset = layer.offset;
    match layer.kind {
        ethertype::IPV4 => ip::v4(frame, layer.offset, packet),
        ethertype::IPV6 => ip::v6(frame, layer.offset, packet),
        ethertype::ROCE_V1 => Err(Class::RoceV1),
        _ => Err(Class::Other),
    }
}

/// A switch's copy may be cut short. Its IP header still tells how long the original was.
#[inline(always)]
fn restore_len(declared: u32, packet: &mut Packet) {
    if packet.is(Packet::MIRRORED) && !packet.is(Packet::OVERLAID) {
        packet.len = packet.len.max(declared);
    }
}

/// Skips the Ethernet header and VLAN tags.
#[inline(always)]
fn link<F: Frame>(frame: &mut F, mut layer: Layer, packet: &mut Packet) -> Step<Layer> {
    if layer.kind == ethertype::ANY_IP {
        // Two bytes, as Linux 6.12 and older learn no bound from the test for one.
        let kind = match header::<F, 2>(frame, layer.offset, packet)?[0] >> 4 {
            4 => ethertype::IPV4,
            6 => ethertype::IPV6,
            _ => return Err(Class::Other),
        };
        return Ok(Layer { kind, ..layer });
    }
    if layer.kind == ethertype::ETHERNET {
        let kind = be16::<12, 14>(header(frame, layer.offset, packet)?);
        layer = Layer { kind, offset: layer.offset + ETHERNET_LEN };
    }
    for _ in 0..3 {
        if !matches!(layer.kind, ethertype::VLAN | ethertype::QINQ | ethertype::LEGACY_QINQ) {
            return Ok(layer);
        }
        let tag = header::<F, 4>(frame, layer.offset, packet)?;
        layer = Layer { kind: be16::<2, 4>(tag), offset: layer.offset + 4 };
        if !packet.push_tag(be16::<0, 4>(tag)) {
            break;
        }
    }
    Err(Class::TooDeep)
}

/// A header that must be there. Its absence is the sender's fault only if the wire lacked it too.
#[inline(always)]
fn header<'f, F: Frame, const N: usize>(
    frame: &'f mut F,
    offset: u32,
    packet: &Packet,
) -> Step<&'f [u8; N]> {
    let was_on_wire = offset + N as u32 <= frame.wire_len() || packet.is(Packet::MIRRORED);
    frame.header(offset).ok_or(if was_on_wire { Class::Cut } else { Class::Malformed })
}

#[inline(always)]
fn require(well_formed: bool) -> Step<()> {
    if well_formed { Ok(()) } else { Err(Class::Malformed) }
}
